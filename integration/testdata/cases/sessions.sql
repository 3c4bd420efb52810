-- Databases whose encodings and session defaults differ from each other's and from ours.

-- case: LATIN1 to UTF8
-- source database: ENCODING LATIN1
-- target database: ENCODING UTF8
CREATE TYPE e AS ENUM ('café');
CREATE TABLE t(id serial PRIMARY KEY, "café" text DEFAULT 'café', a varchar(4)[], j jsonb, e e, x xml);
INSERT INTO t VALUES (DEFAULT, DEFAULT, '{café}', '{"café": "café"}', 'café', '<a>café</a>');
-- exercise

-- case: UTF8 to WIN1252
-- source database: ENCODING UTF8
-- target database: ENCODING WIN1252
CREATE TYPE e AS ENUM ('€é');
CREATE TABLE t(id serial PRIMARY KEY, "€é" text DEFAULT '€é', a varchar(2)[], j jsonb, e e, x xml);
INSERT INTO t VALUES (DEFAULT, DEFAULT, '{€é}', '{"€é": "€é"}', '€é', '<a>€é</a>');
-- exercise

-- case: EUC_JP to UTF8
-- source database: ENCODING EUC_JP
-- target database: ENCODING UTF8
CREATE TYPE e AS ENUM ('表示');
CREATE TABLE t(id serial PRIMARY KEY, "表示" text DEFAULT '表示', a varchar(2)[], j jsonb, e e, x xml);
INSERT INTO t VALUES (DEFAULT, DEFAULT, '{表示}', '{"表示": "表示"}', '表示', '<a>表示</a>');
-- exercise

-- case: SQL_ASCII with bytes that are no text
-- source database: ENCODING SQL_ASCII
-- target database: ENCODING SQL_ASCII
CREATE TABLE t(id serial PRIMARY KEY, s text, a text[]);
INSERT INTO t VALUES (DEFAULT, E'\xff\xfe', ARRAY[E'\xe9']);
-- exercise

-- case: hostile defaults on the source
CREATE TABLE t(id serial PRIMARY KEY, f float4, d date, z timestamptz, i interval, b bytea, s text, a text[], x xml, r regclass);
INSERT INTO t VALUES (DEFAULT, 1.2345678, '2024-02-03', '2024-02-03 04:05+00', '-1 day +2 hours', '\x5c00', '中\', '{NULL,"NULL"}', 'no <root/> here', 't');
DO $$ DECLARE setting text; BEGIN
  FOREACH setting IN ARRAY ARRAY['extra_float_digits = -3', 'DateStyle = German', 'IntervalStyle = sql_standard',
    'TimeZone = ''Asia/Kathmandu''', 'bytea_output = escape', 'client_encoding = LATIN1', 'array_nulls = off',
    'standard_conforming_strings = off', 'xmloption = document', 'transform_null_equals = on', 'quote_all_identifiers = on',
    'default_transaction_isolation = serializable', 'synchronous_commit = off', 'search_path = nowhere, public'] LOOP
    EXECUTE format('ALTER DATABASE %I SET %s', current_database(), setting);
  END LOOP;
END $$;
-- exercise

-- case: hostile defaults on the target
CREATE TABLE t(id serial PRIMARY KEY, f float4, d date, z timestamptz, i interval, b bytea, s text, a text[], x xml, r regclass);
INSERT INTO t VALUES (DEFAULT, 1.2345678, '2024-02-03', '2024-02-03 04:05+00', '-1 day +2 hours', '\x5c00', '中\', '{NULL,"NULL"}', 'no <root/> here', 't');
-- exercise
-- target
DO $$ DECLARE setting text; BEGIN
  FOREACH setting IN ARRAY ARRAY['extra_float_digits = -3', 'DateStyle = German', 'IntervalStyle = sql_standard',
    'TimeZone = ''Asia/Kathmandu''', 'bytea_output = escape', 'client_encoding = LATIN1', 'array_nulls = off',
    'standard_conforming_strings = off', 'xmloption = document', 'transform_null_equals = on', 'quote_all_identifiers = on',
    'default_transaction_isolation = serializable', 'synchronous_commit = off', 'search_path = nowhere, public'] LOOP
    EXECUTE format('ALTER DATABASE %I SET %s', current_database(), setting);
  END LOOP;
END $$;
