{{define "tables"}}
-- The key keeps deletes working under a publication FOR ALL TABLES.
CREATE TABLE IF NOT EXISTS pgratchet.forced_identity (
  relid       oid,
  publication text,
  identity    "char" NOT NULL,
  index_oid   oid,
  index_name  name,
  PRIMARY KEY (relid, publication),
  CHECK (pg_has_role({{.Role}}::oid, 'USAGE'))
);
-- The checks hold against pg_write_all_data, which no REVOKE stops.
CREATE TABLE IF NOT EXISTS {{.Events}} (
  id    uuid PRIMARY KEY DEFAULT gen_random_uuid() CHECK (pg_has_role({{.Role}}::oid, 'USAGE')),
  event text NOT NULL
);
{{end}}

{{/* What takes back the grants that PUBLIC and default privileges gave out. */}}
{{define "revokes"}}
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM (SELECT oid::regclass::text, relowner, relacl, relname FROM pg_class WHERE relnamespace = 'pgratchet'::regnamespace
      UNION ALL
      SELECT 'SCHEMA pgratchet', nspowner, nspacl, nspname FROM pg_namespace WHERE nspname = 'pgratchet'
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)), proname
      FROM pg_proc WHERE pronamespace = 'pgratchet'::regnamespace) ours (object, owner, acl, name),
     aclexplode(acl)
WHERE grantee <> owner AND name = ANY ($1)
{{end}}

{{/*
add(scope, table) has a lock_timeout of its own. From version 15 it locks the publication
until the commit, and the application's transactions must not queue for that.
*/}}
{{define "add"}}
BEGIN
  EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', $1 ->> 'Publication', $2::regclass);
END
{{end}}

{{/* publish(scope, table) puts a table in the publication or takes it out. It reports an addition. */}}
{{define "publish"}}
DECLARE
  is_fit       boolean;
  is_published boolean;
BEGIN
  SELECT {{template "candidate"}} AND {{template "obstacle" .}} IS NULL, {{template "membership" "c.oid"}} IS NOT NULL
  INTO is_fit, is_published
  FROM pg_class c, LATERAL {{template "own" .}} own WHERE c.oid = $2;
  IF is_fit AND NOT is_published THEN
    PERFORM {{.Function "add"}}($1, $2);
  ELSIF is_published AND NOT is_fit THEN
    EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', $1 ->> 'Publication', $2::regclass);
  END IF;
  RETURN is_fit AND NOT is_published;
END
{{end}}

{{/*
mend(scope, table) forces REPLICA IDENTITY FULL on a published table that needs it, and lets go of one
that does not. The record changes first, because ALTER TABLE fires the trigger that reports it.
*/}}
{{define "mend"}}
DECLARE
  state record;
BEGIN
  SELECT c.relreplident = 'f' AS is_full, own.identity, own.index,
         {{template "identity" (list "own.identity" "own.index")}} AS clause,
         {{template "membership" "c.oid"}} IS NOT NULL AND {{template "needs_full"}} AS needed
  INTO state
  FROM pg_class c, LATERAL {{template "own" .}} own WHERE c.oid = $2;

  IF state.needed AND NOT state.is_full THEN
    DELETE FROM pgratchet.forced_identity WHERE relid = $2;
  END IF;
  IF state.needed THEN
    INSERT INTO pgratchet.forced_identity
    VALUES ($2, $1 ->> 'Publication', state.identity, state.index, (SELECT relname FROM pg_class WHERE oid = state.index))
    ON CONFLICT DO NOTHING;
    IF NOT state.is_full THEN
      EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', $2::regclass);
    END IF;
    RETURN;
  END IF;
  DELETE FROM pgratchet.forced_identity WHERE (relid, publication) = ($2, $1 ->> 'Publication');
  IF FOUND AND state.is_full AND NOT EXISTS (SELECT FROM pgratchet.forced_identity WHERE relid = $2) THEN
    EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', $2::regclass, state.clause);
  END IF;
END
{{end}}
