-- Pins a session against whatever its role, database or server prefers, and
-- returns one row for each setting made. %[1]d is the process id that the server
-- announced: behind a pooler it is not ours, and nothing is set. %[2]t is true
-- on the target. Names are qualified because search_path is not yet pinned.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0;
SELECT pg_catalog.set_config(name, value, false)
FROM (VALUES
    ('search_path', 'pg_catalog'),
    ('row_security', 'off'),

    -- Values mean the same on both sides, to the last digit.
    ('client_encoding', CASE WHEN pg_catalog.current_setting('server_encoding') OPERATOR(pg_catalog.=) 'SQL_ASCII'
                             THEN 'SQL_ASCII' ELSE 'UTF8' END),
    ('TimeZone', 'UTC'),
    ('DateStyle', 'ISO, MDY'),
    ('IntervalStyle', 'postgres'),
    ('extra_float_digits', '3'),
    ('bytea_output', 'hex'),
    ('lc_monetary', 'C'),
    ('xmloption', 'content'),
    ('xmlbinary', 'base64'),
    ('array_nulls', 'on'),

    -- Statements mean what they say.
    ('standard_conforming_strings', 'on'),
    ('transform_null_equals', 'off'),
    ('quote_all_identifiers', 'off'),
    ('check_function_bodies', 'off'),
    ('default_tablespace', ''),
    ('default_transaction_isolation', 'read committed'),
    ('default_transaction_read_only', 'off'),
    ('default_transaction_deferrable', 'off'),
    ('exit_on_error', 'off'),
    ('client_min_messages', 'warning'),
    ('jit', 'off'),
    ('synchronous_commit', CASE WHEN %[2]t AND pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) 'remote_apply'
                                THEN 'on' END),

    -- A copy may take days, but a client that vanished must free its locks soon.
    ('statement_timeout', '0'),
    ('lock_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'),
    ('idle_session_timeout', '0'),
    ('transaction_timeout', '0'),
    ('tcp_keepalives_idle', '10'),
    ('tcp_keepalives_interval', '5'),
    ('tcp_keepalives_count', '3')
) AS setting (name, value)
WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %[1]d
  AND value IS NOT NULL
  AND pg_catalog.current_setting(name, true) IS NOT NULL; -- older servers lack some
COMMIT
