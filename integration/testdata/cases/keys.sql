-- How a row is found: keys, replica identities, other unique indexes and tables with none.

-- case: two rows swap keys
CREATE TABLE t(id int PRIMARY KEY, n int, doc text);
ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
INSERT INTO t VALUES (1, 1, big(400)), (2, 2, big(401));
-- stream
UPDATE t SET id = 0 WHERE id = 1;
UPDATE t SET id = 1 WHERE id = 2;
UPDATE t SET id = 2 WHERE id = 0;
UPDATE t SET n = n + 10;

-- case: one key lives several lives
CREATE TABLE t(id int PRIMARY KEY, n int, doc text);
ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
INSERT INTO t VALUES (1, 0, big(400)), (2, 0, big(401));
-- stream
UPDATE t SET n = 1;
DELETE FROM t WHERE id = 1;
INSERT INTO t VALUES (1, 2, NULL), (3, 2, big(402));
UPDATE t SET id = 4 WHERE id = 3;
DELETE FROM t WHERE id = 2;
UPDATE t SET id = 2 WHERE id = 4;
INSERT INTO t VALUES (2, 0, ''), (5, 0, '') ON CONFLICT (id) DO UPDATE SET n = 9;
DELETE FROM t WHERE id = 5;

-- case: composite keys whose parts run together, with included columns
CREATE TABLE t(n int, b text, a text, PRIMARY KEY (a, b) INCLUDE (n));
INSERT INTO t VALUES (0, 'bc', 'a'), (0, 'c', 'ab'), (0, '', 'abc'), (0, 'abc', '');
-- stream
UPDATE t SET n = length(a);
DELETE FROM t WHERE a = 'ab';
UPDATE t SET a = b, b = a WHERE a = 'a';

-- case: equal keys with several spellings
CREATE TABLE n(k numeric PRIMARY KEY, v int);
CREATE TABLE f(k float8 PRIMARY KEY, v int);
CREATE TABLE i(k interval PRIMARY KEY, v int);
CREATE TABLE j(k jsonb PRIMARY KEY, v int);
CREATE TABLE c(k bpchar PRIMARY KEY, v int);
INSERT INTO n VALUES (1.0, 0); INSERT INTO f VALUES (0, 0), ('NaN', 0); INSERT INTO i VALUES ('1 day', 0); INSERT INTO j VALUES ('[1.0]', 0); INSERT INTO c VALUES ('a', 0);
-- stream
UPDATE n SET k = 1.00; UPDATE f SET k = -k; UPDATE i SET k = '24 hours'; UPDATE j SET k = '[1.00]'; UPDATE c SET k = 'a  ';
UPDATE n SET v = 1; UPDATE f SET v = 1; UPDATE i SET v = 1; UPDATE j SET v = 1; UPDATE c SET v = 1;
DELETE FROM n; DELETE FROM i;
INSERT INTO n VALUES (1.000, 2); INSERT INTO i VALUES ('1 day', 2);

-- case: a key under a nondeterministic collation
-- since: 16
CREATE COLLATION anycase (provider = icu, locale = '@colStrength=secondary', deterministic = false);
CREATE TABLE t(k text COLLATE anycase PRIMARY KEY, n int);
INSERT INTO t VALUES ('ant', 0), ('bee', 0);
-- stream
UPDATE t SET k = 'ANT' WHERE k = 'ant';
UPDATE t SET n = 1;
DELETE FROM t WHERE k = 'BEE';
INSERT INTO t VALUES ('Bee', 2);

-- case: key operators from extensions outside the search path
CREATE SCHEMA ext;
CREATE EXTENSION ltree SCHEMA ext;
CREATE EXTENSION hstore SCHEMA ext;
CREATE EXTENSION citext SCHEMA ext;
CREATE TABLE t(l ext.ltree, h ext.hstore, c ext.citext, n int, PRIMARY KEY (l, h, c));
INSERT INTO t VALUES ('a.b', 'k=>v', 'x', 0), ('a.c', 'k=>NULL', 'Y', 0);
-- stream
UPDATE t SET n = 1;
UPDATE t SET c = upper(c::text);
DELETE FROM t WHERE l::text = 'a.b';

-- case: keys that are arrays, records, ranges and enums
CREATE TYPE pair AS (a int, b text);
CREATE TYPE e AS ENUM ('x', 'y');
CREATE TABLE t(a int[], p pair, r int4range, e e, u uuid, b bytea, n int, PRIMARY KEY (a, p, r, e, u, b));
INSERT INTO t VALUES ('{1,NULL}', (1, NULL), 'empty', 'x', md5('')::uuid, '', 0), ('{{1},{2}}', (NULL, NULL), '[1,)', 'y', md5('')::uuid, '\x00', 0);
-- stream
UPDATE t SET n = 1;
UPDATE t SET a = '{}' WHERE e = 'y';
DELETE FROM t WHERE e = 'x';

-- case: identities that cannot serve
CREATE TABLE none(id int PRIMARY KEY, n int);
ALTER TABLE none REPLICA IDENTITY NOTHING;
CREATE TABLE lost(id int NOT NULL, n int);
CREATE UNIQUE INDEX lost_id ON lost(id);
ALTER TABLE lost REPLICA IDENTITY USING INDEX lost_id;
DROP INDEX lost_id;
CREATE TABLE nullable(id int UNIQUE, n int);
INSERT INTO none VALUES (1, 0), (2, 0); INSERT INTO lost VALUES (1, 0), (1, 0); INSERT INTO nullable VALUES (NULL, 0), (NULL, 0), (1, 0);
-- stream
UPDATE none SET n = 1; UPDATE lost SET n = 1; UPDATE nullable SET n = 1;
DELETE FROM none WHERE id = 1; DELETE FROM nullable WHERE id IS NULL;

-- case: full identity with a key and TOAST values
CREATE TABLE t(id int PRIMARY KEY, n int, doc text);
ALTER TABLE t REPLICA IDENTITY FULL, ALTER doc SET STORAGE EXTERNAL;
INSERT INTO t VALUES (1, 0, big(400)), (2, NULL, big(401));
-- stream
UPDATE t SET n = 1;
UPDATE t SET id = id + 10;
DELETE FROM t WHERE id = 11;

-- case: keyless duplicates come and go
CREATE TABLE t(n int, doc text);
ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
INSERT INTO t SELECT 1, big(400) FROM generate_series(1, 3);
INSERT INTO t VALUES (NULL, NULL), (NULL, NULL), (NULL, '');
-- stream
UPDATE t SET n = 2 WHERE ctid = (SELECT min(ctid) FROM t WHERE n = 1);
INSERT INTO t VALUES (1, big(400)), (NULL, NULL);
UPDATE t SET n = 3 - n;
DELETE FROM t WHERE ctid IN (SELECT ctid FROM t WHERE doc IS NULL LIMIT 2);
DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE n = 2);

-- case: keyless rows that only look equal
CREATE EXTENSION citext;
CREATE TYPE pair AS (a int, b int);
CREATE TABLE t(f float8, b box, i interval, c citext, p pair);
INSERT INTO t VALUES (0, '(2,2),(0,0)', '1 day', 'a', NULL), ('-0', '(2,2),(0,0)', '1 day', 'a', NULL), (0, '(4,1),(0,0)', '1 day', 'a', NULL),
  (0, '(2,2),(0,0)', '24 hours', 'a', NULL), (0, '(2,2),(0,0)', '1 day', 'A', NULL), (0, '(2,2),(0,0)', '1 day', 'a', (NULL, NULL));
-- stream
DELETE FROM t WHERE p::text = '(,)';
DELETE FROM t WHERE c::text = 'A';
DELETE FROM t WHERE i::text = '24:00:00';
DELETE FROM t WHERE b::text = '(4,1),(0,0)';
DELETE FROM t WHERE f::text = '-0';

-- case: a flag moves under a partial unique index, and names under an expression index
CREATE TABLE t(id int PRIMARY KEY, current bool, name text);
CREATE UNIQUE INDEX ON t(current) WHERE current;
CREATE UNIQUE INDEX ON t(lower(name));
INSERT INTO t VALUES (1, false, 'a'), (2, true, 'b');
-- stream
UPDATE t SET current = false, name = 'c' WHERE id = 2;
UPDATE t SET current = true, name = 'B' WHERE id = 1;
UPDATE t SET name = 'A' WHERE id = 2;

-- case: ranges shift under an exclusion constraint
CREATE TABLE t(id int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO t VALUES (1, '[0,10)'), (2, '[10,20)');
-- stream
UPDATE t SET during = '[20,30)' WHERE id = 2;
UPDATE t SET during = '[10,20)' WHERE id = 1;
UPDATE t SET during = '[0,10)' WHERE id = 2;
INSERT INTO t VALUES (0, '[20,30)');

-- case: a deferred unique constraint is broken between statements
CREATE TABLE t(id int PRIMARY KEY, rank int UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE TABLE d(id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text);
INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO d VALUES (1, 'a');
-- stream
BEGIN;
UPDATE t SET rank = 2 WHERE id = 1;
UPDATE t SET rank = 1 WHERE id = 2;
INSERT INTO d VALUES (1, 'b');
DELETE FROM d WHERE v = 'a';
COMMIT;

-- case: NULLs that are not distinct
-- since: 15
CREATE TABLE t(id int PRIMARY KEY, u int UNIQUE NULLS NOT DISTINCT);
INSERT INTO t VALUES (1, 1), (2, NULL);
-- stream
UPDATE t SET u = 2 WHERE id = 2;
UPDATE t SET u = NULL WHERE id = 1;
MERGE INTO t USING (VALUES (2), (3)) s(id) ON t.id = s.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 2 * s.id);

-- case: a temporal key
-- since: 18
CREATE TABLE t(id int4range, valid daterange, n int, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
INSERT INTO t VALUES ('[1,2)', '[2020-01-01,2021-01-01)', 0), ('[1,2)', '[2021-01-01,)', 0);
-- stream
UPDATE t SET n = 1, valid = '[2021-01-01,2022-01-01)' WHERE upper_inf(valid);
INSERT INTO t VALUES ('[1,2)', '[2022-01-01,)', 2);
DELETE FROM t WHERE n = 0;
