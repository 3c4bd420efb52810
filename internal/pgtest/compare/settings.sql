-- Makes equal values print alike, and unequal ones differently, whatever the database's defaults.
SET search_path = pg_catalog;
SET row_security = off;
SET extra_float_digits = 3;
SET DateStyle = 'ISO, MDY';
SET IntervalStyle = postgres;
SET TimeZone = 'UTC';
SET bytea_output = hex;
SET lc_monetary = 'C';
SET quote_all_identifiers = off;
SET statement_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET jit = off;
SELECT set_config('client_encoding', CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END, false);
