{{/* The selected tables and sequences in which extensions keep the user's data, as the fields of Configuration. */}}
{{define "configuration"}}
WITH marked AS (
  SELECT extname, config.* FROM pg_extension, unnest(extconfig, extcondition) AS config (oid, condition)
), kept AS (
  SELECT extname, c.oid, c.relkind, n.nspname, c.relname, coalesce(condition, '') AS condition, {{template "selected" "c.oid"}} AS selected
  FROM (TABLE marked
        UNION -- An extension may forget to mark the sequence behind a table's key, and to let others read it.
        SELECT extname, s.oid, '' FROM marked
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.classid) = ('pg_class'::regclass, marked.oid, 'pg_class'::regclass)
        JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S' AND s.oid NOT IN (SELECT oid FROM marked)
        WHERE has_table_privilege(s.oid, 'SELECT') AND has_schema_privilege(s.relnamespace, 'USAGE')) m
  JOIN pg_class c ON c.oid = m.oid AND c.relkind IN ('r', 'S') AND (c.relpersistence = 'p' OR NOT pg_is_in_recovery())
  JOIN pg_namespace n ON n.oid = c.relnamespace)
SELECT extname::text, oid, nspname::text, relname::text, relkind = 'S', condition,
       ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = k.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
FROM kept k
-- Patterns name only tables, so a sequence goes with its extension's.
WHERE coalesce((SELECT bool_or(t.selected) FROM kept t WHERE k.relkind = 'S' AND t.extname = k.extname AND t.relkind = 'r'), selected)
ORDER BY nspname, relname
{{end}}
