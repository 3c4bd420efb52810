{{/* Whether a table, c in pg_class, can be published. The scope is $1. */}}

{{define "candidate"}}
(c.relkind = 'r' AND c.relpersistence = 'p' AND c.oid >= 16384
 AND {{template "ordinary_schema" "(SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace)"}}
 AND NOT {{template "in_extension" (list "pg_class" "c.oid")}}
 AND {{template "selected" "c.oid"}})
{{end}}

{{/* The identity and its index that c has when no stream forces it. */}}
{{define "own"}}
(SELECT * FROM (
   {{- if .Installed}}
   SELECT 1 AS rank, fi.identity, {{template "own_index" "fi"}} AS index
   FROM pgratchet.forced_identity fi WHERE fi.relid = c.oid AND c.relreplident = 'f'
   UNION ALL
   {{- end}}
   SELECT 2 AS rank, c.relreplident AS identity,
          (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisreplident) AS index) known
 ORDER BY rank LIMIT 1)
{{end}}

{{/* A deferrable key may be briefly duplicated, and most versions do not send a generated column. */}}
{{define "keyless"}}
(own.identity <> 'f' AND NOT EXISTS (
  SELECT FROM pg_index i
  WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
    AND CASE own.identity WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indexrelid = own.index END
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey) AND attgenerated <> '')))
{{end}}

{{define "needs_full"}}(own.identity <> 'f' AND ({{template "keyless"}} OR {{template "filtered" "c.oid"}})){{end}}

{{/* Why publishing c would make the application's UPDATE and DELETE fail, or NULL. */}}
{{define "obstacle"}}
CASE WHEN own.identity <> 'f' AND NOT {{template "needs_full"}} THEN NULL
  {{- if ge .Major 18}}
  WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')
    THEN 'it has a virtual generated column'
  WHEN own.identity <> 'f' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's')
    AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                WHERE p.pubgencols = 'n' AND (p.pubupdate OR p.pubdelete) AND t.relid IN {{template "lineage" "c.oid"}})
    THEN 'another publication leaves out its generated columns'
  {{- end}}
  {{- if ge .Major 15}}
  WHEN own.identity <> 'f' AND EXISTS (
      SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
      WHERE prrelid IN {{template "lineage" "c.oid"}} AND prattrs IS NOT NULL AND (p.pubupdate OR p.pubdelete))
    THEN 'another publication lists its columns'
  {{- end}}
END
{{end}}

{{/* The selected tables, and the published ones that no longer are. */}}
{{define "survey"}}
SELECT c.oid, c.oid::regclass::text, wanted.yes, pg_has_role(c.relowner, 'USAGE'), pg_get_userbyid(c.relowner),
  {{template "keyless"}}, {{template "needs_full"}}, coalesce({{template "obstacle" .}}, ''),
  published.yes AND wanted.yes AND (c.relreplident = 'f' OR NOT {{template "needs_full"}})
    {{- if .Installed}}
    AND {{template "needs_full"}} = EXISTS (
      SELECT FROM pgratchet.forced_identity WHERE (relid, publication) = (c.oid, $1::jsonb ->> 'Publication'))
    {{- end}}
FROM pg_class c,
  LATERAL (SELECT {{template "candidate"}} OFFSET 0) wanted (yes),
  LATERAL (SELECT {{template "membership" "c.oid"}} IS NOT NULL OFFSET 0) published (yes),
  LATERAL {{template "own" .}} own
WHERE c.relkind = 'r' AND c.oid >= 16384 AND c.relnamespace::regnamespace::text <> 'pgratchet'
  AND (wanted.yes OR published.yes)
ORDER BY 2
{{end}}
