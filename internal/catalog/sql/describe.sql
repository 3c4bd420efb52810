{{/* One jsonb a described object. A body's column names are the fields of Object. */}}
{{define "describe"}}
SELECT jsonb_strip_nulls(to_jsonb(o) || jsonb_build_object(
    'oid', o.oid::int8,
    'class', '{{.Class}}'::regclass::int8,
    'comment', (SELECT description FROM pg_description
                WHERE (objoid, classoid, objsubid) = (o.oid, '{{.Class}}'::regclass, 0)),
    'needs', {{template "needs" .}}))
FROM ({{body .}}) o
WHERE {{if .Listed}}o.oid = ANY ($2) AND {{end}}(o.oid >= 16384{{if eq .Body "schema"}} OR o.name = 'public'{{end}})
  AND {{template "ordinary_schema" "o.schema"}}
  AND NOT {{template "in_extension" (list .Class "o.oid")}}
  AND $1::jsonb IS NOT NULL
{{end}}

{{define "ordinary_schema"}}({{.}} !~ '^pg_' AND {{.}} NOT IN ('information_schema', 'pgratchet')){{end}}

{{define "in_extension"}}
EXISTS (SELECT FROM pg_depend e
        WHERE (e.classid, e.objid, e.deptype) = ('{{index . 0}}'::regclass, {{index . 1}}, 'e'))
{{end}}

{{/* What o depends on, itself or through its rule, its index or its defaults. */}}
{{define "needs"}}
(SELECT jsonb_agg(DISTINCT jsonb_build_object('column', d.refobjsubid) || CASE
          WHEN d.refclassid = 'pg_type'::regclass THEN {{template "type_ref" "d.refobjid"}}
          ELSE {{template "ref" (list "d.refclassid" "d.refobjid")}} END)
 FROM (SELECT '{{.Class}}'::regclass::oid, o.oid
       {{- if eq .Body "relation"}}
       UNION ALL SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = o.oid AND rulename = '_RETURN'
       UNION ALL SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = o.oid
       {{- else if eq .Body "constraint"}}
       UNION ALL SELECT 'pg_class'::regclass::oid, conindid FROM pg_constraint WHERE oid = o.oid AND conindid <> 0
       {{- else if eq .Body "type"}}
       UNION ALL SELECT 'pg_class'::regclass::oid, typrelid FROM pg_type WHERE oid = o.oid AND typrelid <> 0
       {{- end}}) self (class, oid),
      LATERAL (SELECT * FROM pg_depend WHERE (classid, objid) = (self.class, self.oid) OFFSET 0) d
 WHERE d.refobjid >= 16384 AND d.refobjid <> o.oid AND d.refclassid <> 'pg_namespace'::regclass)
{{end}}

{{define "ref"}}jsonb_build_object('class', {{index . 0}}::regclass::int8, 'oid', {{index . 1}}::int8){{end}}

{{/* The object behind a type: an array's element, and a row type's relation. */}}
{{define "type_ref"}}
(SELECT CASE WHEN EXISTS (SELECT FROM pg_class WHERE oid = el.typrelid AND relkind <> 'c')
             THEN {{template "ref" (list "'pg_class'" "el.typrelid")}}
             ELSE {{template "ref" (list "'pg_type'" "el.oid")}} END
 FROM pg_type ty JOIN pg_type el ON el.oid = CASE WHEN ty.typlen = -1 AND ty.typelem <> 0 AND ty.typtype = 'b'
                                                  THEN ty.typelem ELSE ty.oid END
 WHERE ty.oid = {{.}})
{{end}}

{{define "schema_name"}}(SELECT nspname FROM pg_namespace WHERE oid = {{.}}){{end}}

{{define "prop"}}CASE WHEN {{index . 0}} THEN jsonb_build_object('do', {{index . 1}}, 'undo', {{index . 2}}) END{{end}}

{{/* A property for each entry of an array of options, whose names get a prefix. */}}
{{define "options"}}
coalesce((SELECT jsonb_object_agg('option ' || n, jsonb_build_object(
                   'do', format('SET (%s = %L)', n, option_value), 'undo', format('RESET (%s)', n), 'order', ordinality))
          FROM pg_options_to_table({{index . 0}}) WITH ORDINALITY, concat('{{index . 1}}', quote_ident(option_name)) n), '{}')
{{end}}

{{define "tablespace"}}
jsonb_build_object('tablespace', {{template "prop" (list "c.reltablespace <> 0"
  "(SELECT format('SET TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = c.reltablespace)"
  "'SET TABLESPACE pg_default'")}})
{{end}}

{{/*
The grants in (ACL, acldefault's letter, owner, column). A full set reads ALL,
since versions differ in what that holds.
*/}}
{{define "grants"}}
CASE WHEN {{index . 0}} IS NOT NULL THEN coalesce((
  SELECT jsonb_agg(jsonb_build_object(
           'role', CASE WHEN g.grantee <> 0 THEN pg_get_userbyid(g.grantee) END,
           'column', {{index . 3}}, 'grantable', g.is_grantable,
           'privileges', CASE WHEN g.privileges @> (SELECT array_agg(privilege_type)
                                                    FROM aclexplode(acldefault({{index . 1}}::"char", {{index . 2}})))
                              THEN '{ALL}' ELSE g.privileges END) ORDER BY g.position)
  FROM (SELECT grantee, is_grantable, array_agg(DISTINCT privilege_type) AS privileges, min(ordinality) AS position
        FROM aclexplode(CASE WHEN cardinality({{index . 0}}) > 0 THEN {{index . 0}} END) WITH ORDINALITY
        GROUP BY 1, 2) g), '[{"privileges": []}]') END
{{end}}

{{define "collation_name"}}
(SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = {{.}})
{{end}}

{{/* Temporary objects are left out where they are cheap to tell. */}}
{{define "fingerprint"}}
WITH temporary AS (SELECT oid FROM pg_class WHERE relpersistence = 't')
SELECT count(*) || ':' || sum(hashtextextended(xmin::text, 0)) FROM (
  SELECT xmin FROM pg_class WHERE relpersistence <> 't'
  UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND attrelid NOT IN (TABLE temporary)
  UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid NOT IN (TABLE temporary)
  UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid NOT IN (TABLE temporary)
  UNION ALL SELECT xmin FROM pg_index WHERE indrelid NOT IN (TABLE temporary)
  UNION ALL SELECT xmin FROM pg_sequence WHERE seqrelid NOT IN (TABLE temporary)
  UNION ALL SELECT xmin FROM pg_type WHERE typrelid NOT IN (TABLE temporary) AND typelem = 0
  UNION ALL SELECT xmin FROM pg_namespace WHERE nspname !~ '^pg_'
  UNION ALL SELECT xmin FROM pg_description WHERE objoid >= 16384
  {{- range list "pg_collation" "pg_enum" "pg_extension" "pg_inherits" "pg_policy" "pg_proc" "pg_publication"
                 "pg_publication_rel" "pg_rewrite" "pg_statistic_ext" "pg_trigger"}}
  UNION ALL SELECT xmin FROM {{.}}
  {{- end}}
  {{- range .}}
  UNION ALL SELECT xmin FROM {{.}}
  {{- end}}) versions
{{end}}
