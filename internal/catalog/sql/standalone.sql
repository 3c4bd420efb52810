{{/* The objects that belong to no table. */}}

{{define "schema"}}
SELECT n.oid, n.nspname AS schema, n.nspname AS name, 'SCHEMA' AS kind,
  format('CREATE SCHEMA %I', n.nspname) AS definition, pg_get_userbyid(n.nspowner) AS owner,
  {{template "grants" (list "n.nspacl" "'n'" "n.nspowner" "NULL")}} AS grants
FROM pg_namespace n
{{end}}

{{define "extension"}}
SELECT x.oid, CASE WHEN x.extrelocatable AND n.nspname <> 'pg_catalog' THEN n.nspname ELSE '' END AS schema,
  x.extname AS name, 'EXTENSION' AS kind, x.extversion AS mode,
  format('CREATE EXTENSION %I SCHEMA %I', x.extname, n.nspname) AS definition
FROM pg_extension x JOIN pg_namespace n ON n.oid = x.extnamespace
{{end}}

{{define "collation"}}
SELECT l.oid, {{template "schema_name" "l.collnamespace"}} AS schema, l.collname AS name, 'COLLATION' AS kind,
  format('CREATE COLLATION %s.%I (%s)', l.collnamespace::regnamespace, l.collname, concat_ws(', ',
    'provider = ' || CASE l.collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
    'deterministic = ' || l.collisdeterministic,
    -- Each version keeps the locale in a column of its own.
    CASE WHEN l.collprovider = 'c' THEN format('lc_collate = %L, lc_ctype = %L', l.collcollate, l.collctype)
         ELSE format('locale = %L', coalesce(j ->> 'colllocale', j ->> 'colliculocale', l.collcollate)) END,
    'rules = ' || quote_literal(j ->> 'collicurules'))) AS definition,
  pg_get_userbyid(l.collowner) AS owner
FROM pg_collation l, to_jsonb(l) j
{{end}}

{{/* A base type has no definition: it needs compiled code. */}}
{{define "type"}}
SELECT t.oid, {{template "schema_name" "t.typnamespace"}} AS schema, t.typname AS name,
  CASE t.typtype WHEN 'd' THEN 'DOMAIN' ELSE 'TYPE' END AS kind,
  CASE t.typtype
    WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
      (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
    WHEN 'c' THEN format('CREATE TYPE %s AS ()', t.oid::regtype)
    WHEN 'd' THEN format('CREATE DOMAIN %s AS %s', t.oid::regtype, format_type(t.typbasetype, t.typtypmod))
      || coalesce((SELECT ' COLLATE ' || {{template "collation_name" "t.typcollation"}}
                   FROM pg_type WHERE oid = t.typbasetype AND typcollation <> t.typcollation), '')
    WHEN 'r' THEN (
      SELECT format('CREATE TYPE %s AS RANGE (%s)', t.oid::regtype, concat_ws(', ',
        'subtype = ' || rngsubtype::regtype,
        (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault),
        'collation = ' || {{template "collation_name" "rngcollation"}},
        'subtype_diff = ' || nullif(rngsubdiff, 0)::regproc
        {{- if ge .Major 14}}, 'multirange_type_name = ' || rngmultitypid::regtype{{end}}))
      FROM pg_range WHERE rngtypid = t.oid AND rngcanonical = 0)
  END AS definition,
  pg_get_userbyid(t.typowner) AS owner,
  {{template "grants" (list "t.typacl" "'T'" "t.typowner" "NULL")}} AS grants,
  jsonb_build_object(
    'default', {{template "prop" (list "t.typdefaultbin IS NOT NULL" "'SET DEFAULT ' || pg_get_expr(t.typdefaultbin, 0)" "'DROP DEFAULT'")}},
    'nullability', {{template "prop" (list "t.typnotnull" "'SET NOT NULL'" "'DROP NOT NULL'")}}) AS props,
  (SELECT jsonb_agg(jsonb_build_object('oid', oid::int8, 'name', enumlabel) ORDER BY enumsortorder)
   FROM pg_enum WHERE enumtypid = t.oid) AS labels,
  (SELECT {{template "attributes" .}} FROM pg_class c WHERE c.oid = t.typrelid) AS attributes
FROM pg_type t
WHERE t.typtype IN ('e', 'd', 'r') OR t.typtype = 'b' AND t.typelem = 0
   OR t.typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = t.typrelid) = 'c'
{{end}}

{{define "internal"}}
EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ({{.}}.tableoid, {{.}}.oid, 'i'))
{{end}}

{{/* Ordered-set and moving aggregates have no definition. */}}
{{define "routine"}}
SELECT p.oid, {{template "schema_name" "p.pronamespace"}} AS schema, p.proname AS name,
  CASE p.prokind WHEN 'a' THEN 'AGGREGATE' WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END AS kind,
  CASE WHEN p.prokind <> 'a' THEN pg_get_functiondef(p.oid) ELSE (
    SELECT format('CREATE OR REPLACE AGGREGATE %s.%I(%s) (%s)', p.pronamespace::regnamespace, p.proname,
      coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(', ',
        'sfunc = ' || aggtransfn, 'stype = ' || aggtranstype::regtype, 'sspace = ' || aggtransspace,
        'initcond = ' || quote_literal(agginitval),
        'finalfunc = ' || nullif(aggfinalfn, 0)::regproc, CASE WHEN aggfinalextra THEN 'finalfunc_extra' END,
        'finalfunc_modify = ' || CASE aggfinalmodify WHEN 's' THEN 'shareable' WHEN 'w' THEN 'read_write' END,
        'combinefunc = ' || nullif(aggcombinefn, 0)::regproc,
        'serialfunc = ' || nullif(aggserialfn, 0)::regproc, 'deserialfunc = ' || nullif(aggdeserialfn, 0)::regproc,
        (SELECT format('sortop = OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = aggsortop),
        'parallel = ' || CASE p.proparallel WHEN 's' THEN 'safe' WHEN 'r' THEN 'restricted' END))
    FROM pg_aggregate WHERE aggfnoid = p.oid AND aggkind = 'n' AND aggmtransfn = 0) END AS definition,
  pg_get_userbyid(p.proowner) AS owner,
  {{template "grants" (list "p.proacl" "'f'" "p.proowner" "NULL")}} AS grants,
  (SELECT jsonb_agg({{template "type_ref" "arg.oid"}} || jsonb_build_object(
            'type', arg.oid::regtype::text, 'array', arg.oid::regtype::text LIKE '%[]') ORDER BY arg.n)
   FROM unnest(p.proargtypes) WITH ORDINALITY arg (oid, n)) AS args
FROM pg_proc p
WHERE NOT {{template "internal" "p"}}
{{end}}

{{define "other"}}
SELECT x.oid, '' AS schema, id.identity AS name, upper(id.type) AS kind
FROM {{.Class}} x, pg_identify_object(x.tableoid, x.oid, 0) id
WHERE x.oid >= 16384 AND NOT {{template "internal" "x"}} AND {{template "ordinary_schema" "coalesce(id.schema, '')"}}
{{end}}
