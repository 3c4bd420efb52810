{{/* The triggers and rules of the target's tables. */}}
{{define "code"}}
(SELECT tableoid AS class, oid AS object, 'TRIGGER' AS kind, tgrelid AS relid, tgname AS name, tgenabled AS mode
 FROM pg_trigger
 WHERE (NOT tgisinternal OR tgparentid <> 0 AND tgconstraint = 0)
   AND tgfoid NOT IN (SELECT oid FROM pg_proc WHERE pronamespace = 'pgratchet'::regnamespace)
 UNION ALL
 SELECT tableoid, oid, 'RULE', ev_class, rulename, ev_enabled FROM pg_rewrite)
{{end}}

{{/* Records what would fire under the replica role on the tables named in $2, and returns the SQL that disables it. */}}
{{define "record_code"}}
WITH loud AS (
  SELECT * FROM {{template "code"}} code
  WHERE mode IN ('A', 'R') AND relid IN (SELECT to_regclass(name) FROM unnest($2::text[]) name)
), recorded AS (
  INSERT INTO pgratchet.muted_code SELECT $1, class, object, {{template "firing" "mode"}} FROM loud
  ON CONFLICT (stream_id, class, object) DO UPDATE SET firing = excluded.firing)
SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', relid::regclass, kind, name) FROM loud
{{end}}

{{define "recorded_code"}}
SELECT kind, name, nspname, relname, firing
FROM pgratchet.muted_code JOIN {{template "code"}} code USING (class, object)
  JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace
WHERE stream_id = $1 AND mode = 'D'
ORDER BY c.relispartition, object
{{end}}

{{/* The checks of the tables named in $1 and the domains in $2, parents' first. */}}
{{define "checks"}}
SELECT * FROM (
  SELECT CASE WHEN k.contypid = 0 THEN 'TABLE ' || k.conrelid::regclass ELSE 'DOMAIN ' || k.contypid::regtype END AS parent,
    k.conrelid AS relid, k.contypid AS typid, k.conname AS name, {{template "unmuted" "k"}} AS definition,
    coalesce(obj_description(k.oid, 'pg_constraint'), '') AS comment,
    k.conislocal AS local, k.convalidated AS valid, {{template "muted" "k"}} AS muted, {{template "impure" "k"}} AS impure
  FROM pg_constraint k
  WHERE k.contype = 'c' AND (k.conrelid IN (SELECT to_regclass(name) FROM unnest($1::text[]) name)
                          OR k.contypid IN (SELECT to_regtype(name) FROM unnest($2::text[]) name))) checks
ORDER BY (WITH RECURSIVE up (oid) AS (SELECT relid UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid)
          SELECT count(*) FROM up), parent, name
{{end}}
