-- The tables and values that replication tools most often get wrong.

-- case: unchanged TOAST values survive collapsing
CREATE TABLE t(id int PRIMARY KEY, n int, a text, b text);
ALTER TABLE t ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL;
INSERT INTO t VALUES (3, 0, big(398), big(399));
-- stream
INSERT INTO t VALUES (1, 0, big(400), big(401)), (2, 0, big(402), big(403));
UPDATE t SET a = big(404) WHERE id = 1;
UPDATE t SET b = NULL WHERE id = 2;
UPDATE t SET n = 1;

-- case: key changes while a TOAST value does not
CREATE TABLE t(id int PRIMARY KEY, doc text);
ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
INSERT INTO t VALUES (1, big(400));
-- stream
UPDATE t SET id = 2;
INSERT INTO t VALUES (1, 'new');
UPDATE t SET id = 3 WHERE id = 2;

-- case: the key itself is TOASTed
CREATE TABLE t(k text PRIMARY KEY, n int);
ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
INSERT INTO t VALUES (big(75), 0), ('', 0);
-- stream
UPDATE t SET n = 1 WHERE k <> '';

-- case: a generated column is part of the key
CREATE TABLE t(a int, b int, g int GENERATED ALWAYS AS (b + 100) STORED, PRIMARY KEY(a, g));
INSERT INTO t(a, b) VALUES (7, 1), (7, 2);
-- stream
DELETE FROM t WHERE b = 1;

-- case: keyless rows with NULL, json, point and equal numerics
CREATE TABLE t(n numeric, z text, j json, p point);
INSERT INTO t VALUES (1.0, NULL, '{"b":1, "a":2}', '(1,2)'), (1.00, NULL, '{"b":1, "a":2}', '(1,2)');
-- stream
DELETE FROM t WHERE n::text = '1.00';

-- case: keyless duplicates across partitions
CREATE TABLE t(k int, v text) PARTITION BY LIST(k);
CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
INSERT INTO t VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, 'y');
-- stream
DELETE FROM t1 WHERE ctid IN (SELECT ctid FROM t1 LIMIT 2);

-- case: an update that changes nothing, on a table that is all key
CREATE TABLE t(id int PRIMARY KEY);
ALTER TABLE t REPLICA IDENTITY FULL;
INSERT INTO t VALUES (1), (2);
-- stream
UPDATE t SET id = id;
DELETE FROM t WHERE id = 1;

-- case: the replica identity is not the primary key
CREATE TABLE t(id int PRIMARY KEY, code text NOT NULL);
CREATE UNIQUE INDEX t_code ON t(code);
ALTER TABLE t REPLICA IDENTITY USING INDEX t_code;
INSERT INTO t VALUES (1, 'a'), (2, 'b');
-- stream
UPDATE t SET id = 9 WHERE code = 'a';
DELETE FROM t WHERE code = 'b';

-- case: keys that differ in bytes and are equal in SQL
CREATE EXTENSION citext;
CREATE TABLE t(k citext PRIMARY KEY, n int);
INSERT INTO t VALUES ('ant', 0), ('Bee', 0);
-- stream
UPDATE t SET n = 1;
DELETE FROM t WHERE k = 'ant';
INSERT INTO t VALUES ('ANT', 2);
UPDATE t SET k = 'BEE' WHERE k = 'bee';
UPDATE t SET n = 5 WHERE k = 'bee';

-- case: a partition with its own column order, and a row that moves
CREATE TABLE p(id int PRIMARY KEY, a text, b text) PARTITION BY RANGE(id);
CREATE TABLE c(b text, a text, id int NOT NULL);
ALTER TABLE p ATTACH PARTITION c FOR VALUES FROM (0) TO (9);
CREATE TABLE d PARTITION OF p DEFAULT;
-- stream
INSERT INTO p VALUES (1, 'A', 'B'), (2, 'C', 'D');
UPDATE p SET id = 20 WHERE id = 2;

-- case: inheritance
CREATE TABLE p(id int PRIMARY KEY, v text);
CREATE TABLE c(PRIMARY KEY(id)) INHERITS (p);
INSERT INTO p VALUES (1, 'p');
INSERT INTO c VALUES (1, 'c'), (2, 'c');
-- stream
DELETE FROM ONLY p WHERE id = 1;

-- case: types with a length
CREATE TABLE t(k char(3) PRIMARY KEY, f bit(4), v varchar(5));
INSERT INTO t VALUES ('abc', B'1010', 'hello'), ('abd', B'0101', 'hi');
-- stream
UPDATE t SET f = ~f;
DELETE FROM t WHERE k = 'abd';

-- case: the database sets lossy output formats
DO $$ BEGIN EXECUTE format($f$
  ALTER DATABASE %1$I SET extra_float_digits = 0; ALTER DATABASE %1$I SET DateStyle = 'SQL, DMY';
  ALTER DATABASE %1$I SET IntervalStyle = sql_standard; ALTER DATABASE %1$I SET bytea_output = escape
$f$, current_database()); END $$;
CREATE TABLE t(id int PRIMARY KEY, f float8, d date, i interval, b bytea);
INSERT INTO t VALUES (1, 0.1::float8 + 0.2::float8, '2024-02-03', '-1 day -2 hours', '\x5c7830');
-- stream
INSERT INTO t SELECT 2, f, d, i, b FROM t;

-- case: numbers at the edge
CREATE TABLE t(id bigint PRIMARY KEY, f float8, n numeric, j jsonb);
-- stream
INSERT INTO t VALUES (9007199254740993, 1e-9, 1e-25, '{"x":9007199254740993}'), (2, '-0', 'NaN', '1.10');

-- case: the many spellings of nothing
CREATE TYPE e AS ENUM ('a');
CREATE TABLE t(id int PRIMARY KEY, x e, s text, j jsonb);
INSERT INTO t(id) SELECT generate_series(1, 5);
-- stream
UPDATE t SET x = 'a', s = v.s, j = v.j::jsonb
FROM (VALUES (1, '', 'null'), (2, NULL, NULL), (3, 'null', '"null"'), (4, '\N', '""'), (5, 'NULL', '{}')) v(id, s, j)
WHERE t.id = v.id;

-- case: arrays keep their dimensions and bounds
CREATE TABLE t(id int PRIMARY KEY, a numeric[], b box[]);
INSERT INTO t(id) VALUES (1), (2), (3);
-- stream
UPDATE t SET a = '{{1,2},{3,NULL}}', b = '{(1,1),(0,0);(3,3),(2,2)}' WHERE id = 1;
UPDATE t SET a = '[0:1]={5,6}' WHERE id = 2;
UPDATE t SET a = '{}', b = '{}' WHERE id = 3;

-- case: types whose binary form does not travel
CREATE TABLE gone(); DROP TABLE gone;
CREATE TABLE t(id int PRIMARY KEY, r regclass, a aclitem[]);
INSERT INTO t VALUES (1, 't', acldefault('r', 10));
-- stream
INSERT INTO t SELECT 2, r, a FROM t;

-- case: values swap through a second unique index
CREATE TABLE t(id int PRIMARY KEY, u text UNIQUE);
INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
-- stream
DELETE FROM t WHERE id = 3;
INSERT INTO t VALUES (4, 'c');
UPDATE t SET u = 'tmp' WHERE id = 1;
UPDATE t SET u = 'a' WHERE id = 2;
UPDATE t SET u = 'b' WHERE id = 1;

-- case: a deferrable key is briefly duplicated
CREATE TABLE t(id int PRIMARY KEY DEFERRABLE, v text);
INSERT INTO t VALUES (1, 'a'), (2, 'b');
-- stream
UPDATE t SET id = id + 1;

-- case: identity and generated columns
CREATE TABLE t(id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n + 1) STORED);
INSERT INTO t(n) VALUES (1);
-- stream
UPDATE t SET n = 2;
UPDATE t SET id = DEFAULT;

-- case: domains over an enum, and NOT NULL domains
CREATE TYPE e AS ENUM ('a', 'b');
CREATE DOMAIN d AS e;
CREATE DOMAIN filled AS text NOT NULL;
CREATE TABLE t(k d PRIMARY KEY, n int, v filled);
ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
INSERT INTO t VALUES ('a', 0, 'x'), ('b', 0, big(400));
-- stream
UPDATE t SET n = 1;
DELETE FROM t WHERE k::e = 'a';

-- case: foreign keys, triggers and TRUNCATE
CREATE TABLE p(id int PRIMARY KEY);
CREATE TABLE c(id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE);
CREATE TABLE audit(op text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.audit VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON c FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO p VALUES (1);
INSERT INTO c VALUES (1, 1);
-- stream
INSERT INTO p VALUES (2);
UPDATE c SET p = 2;
DELETE FROM p WHERE id = 1;
TRUNCATE p, c;
INSERT INTO p VALUES (3);

-- case: a savepoint is rolled back inside a large transaction
CREATE TABLE t(id int PRIMARY KEY);
-- stream
BEGIN;
INSERT INTO t SELECT generate_series(1, 5000);
SAVEPOINT s;
INSERT INTO t SELECT generate_series(5001, 20000);
ROLLBACK TO s;
INSERT INTO t VALUES (0);
COMMIT;

-- case: odd names, and a table with no columns
CREATE SCHEMA "S.x";
CREATE TABLE "S.x"."a""b"("select" int PRIMARY KEY, "c,d" text);
CREATE TABLE nocols();
-- stream
INSERT INTO "S.x"."a""b" VALUES (1, 'x'), (2, 'y');
UPDATE "S.x"."a""b" SET "c,d" = 'z';
INSERT INTO nocols DEFAULT VALUES;
