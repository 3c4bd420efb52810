-- Values at the edges of every type.

-- case: numbers
CREATE TABLE t(id serial PRIMARY KEY, a int2, b int4, c int8, d float4, e float8, f numeric, g numeric(5,2), h money, i oid, j bool);
INSERT INTO t VALUES
  (DEFAULT, -32768, -2147483648, -9223372036854775808, '-Infinity', '4.9e-324', 1e-1000, -999.99, '-92233720368547758.08', 4294967295, true),
  (DEFAULT, 32767, 2147483647, 9223372036854775807, 3.4028235e38, 1.7976931348623157e308, 1e1000, 'NaN', 0.01, 0, false),
  (DEFAULT, 0, 0, 0, '-0', 'NaN', 0.000, 0, 0, 1, NULL);
-- exercise

-- case: text and bytes
CREATE TABLE t(id serial PRIMARY KEY, a text, b varchar(4), c char(4), d "char", e name, f bytea, g bit(3), h varbit, i bpchar);
INSERT INTO t VALUES
  (DEFAULT, E'tab\t nl\n cr\r \\ \\. \\N "q" ''', 'né  ', 'a', 'x', 'n', '\x00015c0a0dff', B'101', B'', 'a  '),
  (DEFAULT, '😀 中文 é', '😀😀😀😀', '', '', repeat('n', 63), '', B'000', B'100000001', ''),
  (DEFAULT, repeat('compressible ', 100000), '{,}', '\.', '\', 'NULL', decode(big(500), 'hex'), NULL, NULL, NULL);
-- exercise

-- case: dates and times
CREATE TABLE t(id serial PRIMARY KEY, a date, b time, c timetz, d timestamp, e timestamptz, f interval, g timestamp(0), h interval year to month);
INSERT INTO t VALUES
  (DEFAULT, '4713-01-01 BC', '24:00', '00:00+15:59', '294276-12-31 23:59:59.999999', '1883-11-18 12:00 America/New_York', '-178000000 years', '2000-01-01 00:00:00.6', '14 months'),
  (DEFAULT, 'infinity', '00:00:00.000001', '23:59:59-15:59', '-infinity', 'infinity', '1 month -1 day +00:00:00.000001', 'epoch', '-1 year'),
  (DEFAULT, '0001-02-03', '12:00', '12:00+05:45', '0001-12-31 23:59:59 BC', '2024-11-03 01:30-05', '-1 day -25:00', NULL, NULL);
-- exercise

-- case: documents
CREATE TABLE t(id serial PRIMARY KEY, a json, b jsonb, c jsonpath, d xml, e tsvector, f tsquery, g uuid);
INSERT INTO t VALUES
  (DEFAULT, '{"a": 1,  "a": 2, "z": "\u0000"}', '{"n": 1e400, "s": "\"\\\n"}', '$.a[*] ? (@ > 1)', '<a b="&amp;">é</a>', $$'a b':1A,2 'it''s'$$, 'a:*B & !(b <2> c)', 'ffffffff-ffff-ffff-ffff-ffffffffffff'),
  (DEFAULT, ' null ', '[]', 'strict $', 'text <and/> fragments', '', 'a', '00000000-0000-0000-0000-000000000000');
-- exercise

-- case: an empty text search query
CREATE TABLE t(id serial PRIMARY KEY, a tsquery);
INSERT INTO t VALUES
  (DEFAULT, ''),
  (DEFAULT, 'a');
-- exercise

-- case: geometry and networks
CREATE TABLE t(id serial PRIMARY KEY, a point, b line, c lseg, d box, e path, f polygon, g circle, h inet, i cidr, j macaddr, k macaddr8);
INSERT INTO t VALUES
  (DEFAULT, '(0.1,NaN)', '{1,-1,0}', '[(0,0),(1e-300,1)]', '(1,1),(0,0)', '[(0,0),(1,1)]', '((0,0),(1,1),(1,0))', '<(0,0),0>', '10.1.2.3/8', '10.0.0.0/8', '08:00:2b:01:02:03', '08:00:2b:01:02:03:04:05'),
  (DEFAULT, '(-0,Infinity)', NULL, NULL, '(2,2),(2,2)', '((0,0),(1,1))', '((0,0))', NULL, '::ffff:1.2.3.4', '::/0', NULL, NULL);
-- exercise

-- case: system types
CREATE TABLE t(id serial PRIMARY KEY, a pg_lsn, b tid, c xid, d xid8, e cid, f pg_snapshot, g txid_snapshot, h int2vector, i oidvector, j refcursor);
INSERT INTO t VALUES
  (DEFAULT, 'FFFFFFFF/FFFFFFFF', '(4294967295,65535)', '4294967295', '9223372036854775807', '1', '10:20:10,14', '10:20:', '1 2', '1 2', 'c'),
  (DEFAULT, '0/0', '(0,0)', '0', '0', '0', NULL, NULL, '', '', '');
-- exercise

-- case: references to the catalog, also inside other types
CREATE TABLE gone(); DROP TABLE gone;
CREATE SCHEMA s;
CREATE TABLE s.other();
CREATE TYPE holder AS (r regclass);
CREATE DOMAIN ref AS regclass;
CREATE TABLE t(id serial PRIMARY KEY, a regclass, b regtype, c regproc, d regprocedure, e regoperator, f regconfig, g regdictionary, h regnamespace, i regrole, j regcollation, k regclass[], l holder, m ref);
INSERT INTO t VALUES
  (DEFAULT, 's.other', 'holder', 'big', 'big(int)', '+(int,int)', 'english', 'simple', 's', 'postgres', '"C"', '{s.other,pg_class}', ROW('s.other'), 's.other');
-- exercise

-- case: ranges
CREATE TYPE textrange AS RANGE (subtype = text);
CREATE TABLE t(id serial PRIMARY KEY, a int4range, b int8range, c numrange, d daterange, e tsrange, f tstzrange, g textrange, h int4range[]);
INSERT INTO t VALUES
  (DEFAULT, 'empty', '(,)', '(1.0,1.10]', '[2020-01-01,infinity]', '(,2020-01-01)', '[-infinity,)', textrange('', 'a"b,\'), '{"[1,2)",empty,NULL}');
-- exercise

-- case: arrays
CREATE TABLE t(id serial PRIMARY KEY, a int[], b text[], c bytea[], d varchar(2)[], e jsonb[], f timestamptz[], g char(2)[]);
INSERT INTO t VALUES
  (DEFAULT, '[-2:-1][3:4]={{1,NULL},{3,4}}', ARRAY['', 'NULL', NULL, '{"}', '\', ' '], ARRAY['\x00'::bytea], '{ab}', ARRAY['null'::jsonb, NULL], '{infinity}', '{a}'),
  (DEFAULT, '{}', '{NULL}', '{}', '{{{{{{a}}}}}}', NULL, NULL, NULL);
-- exercise

-- case: user types inside each other
CREATE TYPE e AS ENUM ('', 'NULL', 'a,b', 'it''s');
CREATE DOMAIN short AS varchar(3);
CREATE DOMAIN list AS int[] CHECK (cardinality(VALUE) < 3);
CREATE TYPE inner_t AS (e e, s text);
CREATE TYPE outer_t AS (i inner_t, es e[], s short);
CREATE TABLE rowtype(gone int, n int);
ALTER TABLE rowtype DROP gone;
CREATE TABLE t(id serial PRIMARY KEY, a e, b e[], c inner_t, d outer_t, e outer_t[], f short, g short[], h list, i rowtype);
INSERT INTO t VALUES
  (DEFAULT, '', '{"a,b",NULL}', ROW(NULL, NULL), ROW(ROW('it''s', '"(,)\'), '{""}', 'ab'), ARRAY[ROW(NULL, '{}', NULL)::outer_t, NULL], 'abc', '{a,NULL}', '{1}', ROW(1)),
  (DEFAULT, 'NULL', '{}', NULL, ROW(NULL, NULL, NULL), '{}', '', '{}', '{}', NULL);
-- exercise

-- case: types of contrib extensions
CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION cube; CREATE EXTENSION isn; CREATE EXTENSION seg;
CREATE TABLE t(id serial PRIMARY KEY, a hstore, b citext, c ltree, d lquery, e cube, f isbn13, g seg, h hstore[]);
INSERT INTO t VALUES
  (DEFAULT, 'a=>NULL, ""=>"\"x"', 'MiXed', 'a.b.c', 'a.*{1,2}', '(1,2),(3,4.5)', '978-0-393-04002-9', '1.50 .. 2.0', ARRAY['k=>v'::hstore]),
  (DEFAULT, '', '', '', NULL, '(0)', NULL, '<5', '{}');
-- exercise

-- case: multiranges and infinite numerics
-- since: 14
CREATE TABLE t(id serial PRIMARY KEY, a int4multirange, b tstzmultirange, c numeric);
INSERT INTO t VALUES
  (DEFAULT, '{[1,2),[5,)}', '{}', 'Infinity'),
  (DEFAULT, '{(,)}', '{[2020-01-01,2021-01-01]}', '-Infinity');
-- exercise

-- case: infinite intervals and negative scales
-- since: 17
CREATE TABLE t(id serial PRIMARY KEY, a interval, b numeric(2,-3));
INSERT INTO t VALUES
  (DEFAULT, 'infinity', 12345),
  (DEFAULT, '-infinity', 0);
-- exercise
