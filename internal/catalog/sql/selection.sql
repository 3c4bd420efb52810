{{/* These take a relation's OID, and read the scope from $1. */}}

{{/* The relation and its partition ancestors. */}}
{{define "lineage"}}(SELECT {{.}} AS oid UNION SELECT relid::oid FROM pg_partition_ancestors({{.}})){{end}}

{{/* The relation and its partitions. Unlike pg_partition_tree, this locks nothing. */}}
{{define "tree"}}
(WITH RECURSIVE tree (oid) AS (
   SELECT {{.}}
   UNION ALL
   SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
   WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid))
 TABLE tree)
{{end}}

{{define "matches"}}
EXISTS (SELECT FROM {{template "lineage" (index . 0)}} l
          JOIN pg_class lc ON lc.oid = l.oid JOIN pg_namespace ln ON ln.oid = lc.relnamespace,
          jsonb_array_elements($1::jsonb -> '{{index . 1}}') pattern
        WHERE ln.nspname ~ (pattern ->> 'Schema') AND lc.relname ~ (pattern ->> 'Name'))
{{end}}

{{define "membership"}}
(SELECT concat_ws('/', pr.oid, pr.xmin, pub.xmin)
 FROM pg_publication pub JOIN pg_publication_rel pr ON pr.prpubid = pub.oid
 WHERE pub.pubname = $1::jsonb ->> 'Publication' AND pr.prrelid = {{.}})
{{end}}

{{/* A partitioned table is selected along with any of its partitions. */}}
{{define "selected"}}
(NOT $1::jsonb ?| '{Include,Exclude}' OR EXISTS (
  SELECT FROM {{template "tree" .}} member
  WHERE (NOT $1::jsonb ? 'Include' OR {{template "matches" (list "member.oid" "Include")}})
        AND NOT {{template "matches" (list "member.oid" "Exclude")}}
     OR {{template "membership" "member.oid"}} IS NOT NULL
        AND (SELECT obj_description(oid, 'pg_publication') = $1::jsonb ->> 'Selection'
             FROM pg_publication WHERE pubname = $1::jsonb ->> 'Publication')))
{{end}}

{{define "filtered"}}
($1::jsonb ? 'Full' AND EXISTS (SELECT FROM {{template "lineage" .}} l WHERE $1::jsonb -> 'Full' @> to_jsonb(l.oid::int8)))
{{end}}

{{/* The index of a row of pgratchet.forced_identity, which a rename or a REINDEX may have changed. */}}
{{define "own_index"}}
(SELECT oi.indexrelid FROM pg_index oi JOIN pg_class oc ON oc.oid = oi.indexrelid
 WHERE oi.indrelid = {{.}}.relid AND (oc.oid = {{.}}.index_oid OR oc.relname = {{.}}.index_name)
 ORDER BY oc.oid = {{.}}.index_oid DESC LIMIT 1)
{{end}}

{{/* (relreplident, index) as SQL. An identity whose index is gone acts as NOTHING. */}}
{{define "identity"}}
CASE {{index . 0}} WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING'
  WHEN 'i' THEN coalesce((SELECT format('USING INDEX %I', relname) FROM pg_class WHERE oid = {{index . 1}}), 'NOTHING') END
{{end}}

{{define "own_identity"}}
(SELECT {{template "identity" (list "fi.identity" "own.oid")}}
 FROM pgratchet.forced_identity fi, LATERAL (SELECT {{template "own_index" "fi"}}) own (oid)
 WHERE fi.relid = {{.}} LIMIT 1)
{{end}}
