{{define "relation"}}
SELECT c.oid, {{template "schema_name" "c.relnamespace"}} AS schema, c.relname AS name,
  CASE c.relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' WHEN 'f' THEN 'FOREIGN TABLE' ELSE 'TABLE' END AS kind,
  CASE c.relkind
    WHEN 'v' THEN format('CREATE OR REPLACE VIEW %s AS %s', c.oid::regclass, rtrim(pg_get_viewdef(c.oid), ';'))
    WHEN 'm' THEN format('CREATE MATERIALIZED VIEW %s AS %s WITH NO DATA', c.oid::regclass, rtrim(pg_get_viewdef(c.oid), ';'))
    WHEN 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(c.oid)
    WHEN 'r' THEN (SELECT format('USING %I', amname) FROM pg_am WHERE oid = c.relam AND amname <> 'heap')
  END AS definition,
  pg_get_userbyid(c.relowner) AS owner,
  (SELECT jsonb_agg(item ORDER BY acl.num, n)
   FROM (SELECT 0 AS num, NULL AS name, coalesce(c.relacl, acldefault('r', c.relowner)) AS items
         WHERE c.relacl IS NOT NULL OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
         UNION ALL
         SELECT attnum, attname, attacl FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL AND NOT attisdropped) acl,
        jsonb_array_elements({{template "grants" (list "acl.items" "'r'" "c.relowner" "acl.name")}})
          WITH ORDINALITY AS items (item, n)) AS grants,
  {{template "options" (list "c.reloptions" "")}}
    || {{template "options" (list "(SELECT reloptions FROM pg_class WHERE oid = c.reltoastrelid)" "toast.")}}
    || {{template "tablespace"}}
    || jsonb_build_object(
      'row security', {{template "prop" (list "c.relrowsecurity" "'ENABLE ROW LEVEL SECURITY'" "'DISABLE ROW LEVEL SECURITY'")}},
      'forced row security', {{template "prop" (list "c.relforcerowsecurity" "'FORCE ROW LEVEL SECURITY'" "'NO FORCE ROW LEVEL SECURITY'")}},
      'type', {{template "prop" (list "c.reloftype <> 0" "'OF ' || c.reloftype::regtype" "'NOT OF'")}},
      'clustering', (SELECT jsonb_build_object('do', format('CLUSTER ON %I', relname), 'undo', 'SET WITHOUT CLUSTER')
                     FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = c.oid AND indisclustered)) AS props,
  {{template "attributes" .}} AS attributes,
  c.relkind IN ('r', 'p') AND NOT {{template "selected" "c.oid"}} AS unselected,
  c.relkind = 'm' AND c.relispopulated AS populated,
  c.relkind = 'p' AS partitioned,
  c.relkind = 'r' AND c.relpersistence = 'u' AS unlogged,
  (SELECT array_agg(inhparent::int8 ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = c.oid) AS inherits,
  pg_get_expr(c.relpartbound, c.oid) AS bound,
  (SELECT array_agg(attname ORDER BY k.n)
   FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k (num, n), pg_attribute
   WHERE i.indrelid = c.oid AND i.indimmediate AND (attrelid, attnum) = (c.oid, k.num) AND k.n <= i.indnkeyatts
     AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END) AS key,
  CASE WHEN c.relkind IN ('r', 'p') THEN {{template "identity" (list "c.relreplident"
    "(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisreplident)")}} END AS identity,
  {{if .Installed}}{{template "own_identity" "c.oid"}} AS ownidentity,{{end}}
  {{template "membership" "c.oid"}} AS membership,
  CASE WHEN c.relkind = 'r' THEN c.relfilenode::int8 END AS filenode
FROM pg_class c
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
{{end}}

{{/* The columns of the relation c. */}}
{{define "attributes"}}
(SELECT jsonb_agg(jsonb_build_object(
    'num', a.attnum, 'name', a.attname, 'xmin', a.xmin::text::int8,
    'typeoid', a.atttypid::int8, 'typmod', a.atttypmod, 'type', format_type(a.atttypid, a.atttypmod),
    'portable', {{template "portable" .}},
    'collation', CASE WHEN a.attcollation <> (SELECT typcollation FROM pg_type WHERE oid = a.atttypid)
                      THEN {{template "collation_name" "a.attcollation"}} END,
    {{- if ge .Major 18}}
    'notnull', a.attnotnull AND nn.convalidated IS NOT FALSE, 'notnullname', nn.conname,
    {{- else}}
    'notnull', a.attnotnull,
    {{- end}}
    'default', pg_get_expr(ad.adbin, ad.adrelid), 'defaultoid', ad.oid::int8,
    'generated', a.attgenerated <> '', 'virtual', a.attgenerated = 'v',
    'identity', CASE a.attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END,
    'sequence', CASE WHEN a.attidentity <> '' THEN (
      SELECT objid::regclass::text FROM pg_depend
      WHERE (refclassid, refobjid, refobjsubid, classid, deptype) = (c.tableoid, c.oid, a.attnum, c.tableoid, 'i')
        AND objid <> c.oid) END,
    -- A partitioned table stores no rows, so only its partitions have the value.
    'missing', CASE WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '')
                    WHEN c.relkind = 'p' THEN (
                      SELECT array_to_string(m.attmissingval, '')
                      FROM {{template "tree" "c.oid"}} leaf JOIN pg_attribute m ON (m.attrelid, m.attname) = (leaf.oid, a.attname)
                      WHERE m.atthasmissing LIMIT 1) END,
    'inherited', a.attinhcount > 0, 'local', a.attislocal,
    'omitted', $1::jsonb ? 'Omit' AND EXISTS (
      SELECT FROM {{template "lineage" "c.oid"}} l WHERE $1::jsonb -> 'Omit' -> l.oid::text ? a.attname),
    'comment', (SELECT description FROM pg_description WHERE (objoid, classoid, objsubid) = (c.oid, c.tableoid, a.attnum)),
    'props', CASE WHEN c.relkind IN ('r', 'p', 'm') THEN {{template "options" (list "a.attoptions" "")}} || jsonb_build_object(
      {{- if ge .Major 14}}
      'compression', {{template "prop" (list "a.attcompression <> ''"
        "'SET COMPRESSION ' || CASE a.attcompression WHEN 'l' THEN 'lz4' ELSE 'pglz' END" "'SET COMPRESSION default'")}},
      {{- end}}
      'statistics', {{template "prop" (list "a.attstattarget >= 0" "'SET STATISTICS ' || a.attstattarget" "'SET STATISTICS -1'")}},
      'storage', (SELECT jsonb_build_object('do', {{template "storage" "a.attstorage"}}, 'undo', {{template "storage" "typstorage"}})
                  FROM pg_type WHERE oid = a.atttypid AND typstorage <> a.attstorage)) END
  ) ORDER BY a.attnum)
 FROM pg_attribute a
   LEFT JOIN pg_attrdef ad ON (ad.adrelid, ad.adnum) = (a.attrelid, a.attnum)
   {{- if ge .Major 18}}
   LEFT JOIN pg_constraint nn ON (nn.conrelid, nn.contype, nn.conkey[1]) = (a.attrelid, 'n', a.attnum)
   {{- end}}
 WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped)
{{end}}

{{define "storage"}}
'SET STORAGE ' || CASE {{.}} WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END
{{end}}

{{/* Whether every type inside the column a has a binary form that holds no OID and no encoding. */}}
{{define "portable"}}
(WITH RECURSIVE inside (oid) AS (
   SELECT a.atttypid
   UNION
   SELECT part.oid FROM inside, LATERAL (
     SELECT unnest(ARRAY[typbasetype, typelem]
                   || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
                   || ARRAY(SELECT rngsubtype FROM pg_range
                            WHERE typtype IN ('r', 'm') AND inside.oid IN (rngtypid{{if ge .Major 14}}, rngmultitypid{{end}})))
     FROM pg_type WHERE oid = inside.oid) part (oid)
   WHERE part.oid <> 0)
 SELECT bool_and((
   SELECT typsend <> 0 AND typreceive <> 0
          AND (typtype <> 'b' OR typinput = 'array_in'::regproc OR oid < 16384 AND typname !~ '^(reg.*|xml|aclitem|tsquery|int2vector|oidvector)$')
   FROM pg_type WHERE oid = inside.oid))
 FROM inside)
{{end}}

{{define "sequence"}}
SELECT c.oid, {{template "schema_name" "c.relnamespace"}} AS schema, c.relname AS name, 'SEQUENCE' AS kind,
  'CREATE SEQUENCE ' || c.oid::regclass AS definition,
  pg_get_userbyid(c.relowner) AS owner,
  {{template "grants" (list "c.relacl" "'s'" "c.relowner" "NULL")}} AS grants,
  jsonb_build_object('range', jsonb_build_object('do',
    format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %sCYCLE', s.seqtypid::regtype,
           s.seqincrement, s.seqmin, s.seqmax, s.seqstart, s.seqcache, CASE WHEN NOT s.seqcycle THEN 'NO ' END))) AS props,
  CASE WHEN d.refobjid IS NOT NULL THEN {{template "ref" (list "c.tableoid" "d.refobjid")}} END AS parent,
  d.refobjsubid AS ownedby, d.deptype = 'i' AS isidentity
FROM pg_class c JOIN pg_sequence s ON s.seqrelid = c.oid
  LEFT JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = (c.tableoid, c.oid, c.tableoid) AND d.deptype IN ('a', 'i')
{{end}}
