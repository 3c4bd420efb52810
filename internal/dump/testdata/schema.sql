-- One of each kind of entry, and text that imitates pg_restore's own output.
CREATE EXTENSION citext;
CREATE SCHEMA "odd; Type: VIEW; Schema: x; Owner: y" AUTHORIZATION owner;
CREATE TYPE mood AS ENUM ('ok', 'it''s \');
CREATE TABLE parent (id serial PRIMARY KEY, name citext DEFAULT 'a\b', m mood, a$b$ int, "$x$" int);
CREATE TABLE child (id int GENERATED ALWAYS AS IDENTITY, parent int REFERENCES parent);
CREATE INDEX child_parent ON child (parent);
CREATE VIEW names AS SELECT name FROM parent;
CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM names;
CREATE TABLE parts (k int PRIMARY KEY) PARTITION BY RANGE (k);
CREATE TABLE parts_1 PARTITION OF parts FOR VALUES FROM (0) TO (10);
CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
CREATE TABLE other_1 (n int) USING other;
CREATE TABLE other_2 (n int) USING other;
CREATE TABLE "odd; Type: VIEW; Schema: x; Owner: y"."a; Type: INDEX; Schema: b; Owner: c" ("
-- TOC entry 1 (class 0 OID 0)
" int);
CREATE TABLE "line
break" ();

CREATE FUNCTION mimic() RETURNS trigger LANGUAGE plpgsql AS $body$ BEGIN /* $$ '

--
-- TOC entry 2 (class 1259 OID 1)
-- Name: fake; Type: TABLE; Schema: public; Owner: postgres
--
SET default_tablespace = '';
\unrestrict x
*/ RETURN NEW; END $body$;
CREATE TRIGGER mine BEFORE INSERT ON parent FOR EACH ROW EXECUTE FUNCTION mimic();
COMMENT ON TABLE parent IS 'it''s \
-- TOC entry 3 (class 0 OID 0)

SET SESSION AUTHORIZATION x;';
COMMENT ON INDEX child_parent IS 'after the rows';

ALTER TABLE parent OWNER TO owner;
GRANT SELECT ON parent TO grantor WITH GRANT OPTION;
GRANT UPDATE (name) ON parent TO reader;
SET ROLE grantor;
GRANT SELECT ON parent TO reader;
RESET ROLE;
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT SELECT ON TABLES TO reader;
ALTER TABLE child ENABLE ROW LEVEL SECURITY;
CREATE POLICY few ON child USING (parent = 1);
CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE EVENT TRIGGER audit ON sql_drop EXECUTE FUNCTION on_ddl();
CREATE TRIGGER pgratchet_but_the_users BEFORE INSERT ON parts FOR EACH ROW EXECUTE FUNCTION mimic();
