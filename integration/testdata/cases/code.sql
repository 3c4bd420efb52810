-- Code attached to a table neither acts a second time nor rejects a row that the source holds.

-- case: triggers that fire always, or only on a replica
-- muted
CREATE TABLE t(id int PRIMARY KEY, n int);
CREATE TABLE audit(what text);
CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.n := NEW.n + 1; RETURN NEW; END $$;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO public.audit VALUES (TG_NAME || TG_OP); RETURN NULL; END $$;
CREATE TRIGGER bump BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
CREATE TRIGGER per_row AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER per_statement AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON t EXECUTE FUNCTION note();
CREATE TRIGGER replica AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
ALTER TABLE t ENABLE ALWAYS TRIGGER bump, ENABLE ALWAYS TRIGGER per_row, ENABLE ALWAYS TRIGGER per_statement,
  ENABLE REPLICA TRIGGER replica, ENABLE ALWAYS TRIGGER at_commit;
INSERT INTO t VALUES (1, 0);
-- stream
TRUNCATE t;
INSERT INTO t VALUES (2, 0), (3, 0);
UPDATE t SET n = 10;
DELETE FROM t WHERE id = 2;

-- case: a partition inherits a trigger that fires always
-- muted
CREATE TABLE t(id int PRIMARY KEY, n int) PARTITION BY RANGE(id);
CREATE TABLE t0 PARTITION OF t DEFAULT;
CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.n := NEW.n + 1; RETURN NEW; END $$;
CREATE TRIGGER bump BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
ALTER TABLE t ENABLE ALWAYS TRIGGER bump;
INSERT INTO t VALUES (1, 0);
-- stream
INSERT INTO t VALUES (2, 0);
UPDATE t SET n = 10 WHERE id = 1;

-- case: rules of every firing mode
-- muted
CREATE TABLE t(id int PRIMARY KEY, n int);
CREATE TABLE audit(id int);
CREATE RULE plain AS ON INSERT TO t DO ALSO INSERT INTO audit VALUES (NEW.id);
CREATE RULE always AS ON UPDATE TO t DO ALSO INSERT INTO audit VALUES (-NEW.id);
CREATE RULE replica AS ON DELETE TO t DO INSTEAD NOTHING;
ALTER TABLE t ENABLE ALWAYS RULE always, ENABLE REPLICA RULE replica;
INSERT INTO t VALUES (1, 0);
-- stream
INSERT INTO t VALUES (2, 0);
UPDATE t SET n = 1;
DELETE FROM t WHERE id = 1;

-- case: foreign keys that cascade, set NULL and form a cycle
CREATE TABLE a(id int PRIMARY KEY, b int, parent int REFERENCES a ON DELETE SET NULL ON UPDATE CASCADE);
CREATE TABLE b(id int PRIMARY KEY, a int REFERENCES a ON UPDATE CASCADE ON DELETE CASCADE);
ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b INITIALLY DEFERRED;
INSERT INTO a VALUES (1, 1, NULL), (2, NULL, 1); INSERT INTO b VALUES (1, 1);
-- stream
INSERT INTO a VALUES (3, 3, 2); INSERT INTO b VALUES (3, 3);
UPDATE a SET id = 10 WHERE id = 1;
DELETE FROM a WHERE id = 10;

-- case: checks, domains and indexes whose functions rely on the search path
-- muted
CREATE FUNCTION inner_ok(n int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT n > 0';
CREATE FUNCTION ok(n int) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN inner_ok(n); END $$;
CREATE DOMAIN checked AS int CHECK (ok(VALUE));
CREATE TABLE t(id int PRIMARY KEY CHECK (ok(id)), d checked);
CREATE FUNCTION parity(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN n % 2; END $$;
CREATE INDEX ON t(parity(id));
INSERT INTO t VALUES (1, 1);
-- stream
INSERT INTO t VALUES (2, 2);
UPDATE t SET d = 3;

-- case: a check that reads another table
-- muted
CREATE TABLE z_allowed(n int PRIMARY KEY);
CREATE FUNCTION allowed(v int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT EXISTS (SELECT FROM public.z_allowed WHERE n = v)';
CREATE TABLE t(id int PRIMARY KEY, n int CHECK (allowed(n)));
INSERT INTO z_allowed VALUES (1); INSERT INTO t VALUES (1, 1);
-- stream
INSERT INTO z_allowed VALUES (2);
INSERT INTO t VALUES (2, 2);
DELETE FROM z_allowed WHERE n = 2;

-- case: a check that depends on the writer's session
-- muted
CREATE TABLE t(id int PRIMARY KEY, tenant text CHECK (tenant = coalesce(current_setting('app.tenant', true), '')));
SET app.tenant = 'a';
INSERT INTO t VALUES (1, 'a');
-- stream
SET app.tenant = 'b';
INSERT INTO t VALUES (2, 'b');

-- case: old rows that break constraints added as NOT VALID
-- muted
CREATE TABLE p(id int PRIMARY KEY);
CREATE DOMAIN d AS int;
CREATE TABLE t(id int PRIMARY KEY, n int, p int, d d);
INSERT INTO t VALUES (1, -1, 9, -1), (2, -2, 9, -1);
ALTER TABLE t ADD CHECK (n > 0) NOT VALID, ADD FOREIGN KEY (p) REFERENCES p NOT VALID;
ALTER DOMAIN d ADD CHECK (VALUE > 0) NOT VALID;
-- stream
UPDATE t SET n = 1 WHERE id = 1;
DELETE FROM t WHERE id = 2;

-- case: forced row-level security
CREATE TABLE t(id int PRIMARY KEY, n int);
ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY nobody ON t USING (false);
INSERT INTO t VALUES (1, 0);
-- stream
INSERT INTO t VALUES (2, 0);
UPDATE t SET n = 1;

-- case: user objects that shadow built-in ones
CREATE FUNCTION never(int, int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT false';
CREATE OPERATOR = (LEFTARG = int, RIGHTARG = int, FUNCTION = never);
CREATE FUNCTION unnest(int[]) RETURNS SETOF int LANGUAGE sql AS 'SELECT 0';
CREATE TABLE t(id int PRIMARY KEY, n int);
INSERT INTO t VALUES (1, 0), (2, 0);
-- target
DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$;
-- stream
UPDATE t SET n = 1;
DELETE FROM t WHERE id = 1;
