-- One row for each column of table $1.$2, or one with no name if it has none.
-- The catalog's rows are the snapshot's; to_regclass and pg_relation_filenode
-- answer for the present.
WITH t AS MATERIALIZED (
    SELECT c.oid,
           c.relkind = 'p' AS partitioned,
           coalesce(to_regclass(format('%I.%I', n.nspname, c.relname)) = c.oid
                    AND c.relfilenode = coalesce(pg_relation_filenode(c.oid), 0), false) AS current,
           c.relkind = 'r' AND has_table_privilege(c.oid, 'TRUNCATE') IS TRUE
               -- Each foreign key that points here has a trigger here.
               AND NOT EXISTS (SELECT FROM pg_trigger g JOIN pg_constraint k ON k.oid = g.tgconstraint
                               WHERE g.tgrelid = c.oid AND k.contype = 'f' AND k.conrelid <> c.oid) AS freezable,
           has_table_privilege(c.oid, 'DELETE') IS TRUE AS deletable
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p')
)
SELECT t.*, coalesce(a.attname, ''), coalesce(a.attnum, 0::int2), coalesce(base.type, 0), coalesce(base.modifier, 0),
       coalesce((SELECT typelem FROM pg_type WHERE oid = base.type AND typcategory = 'A'), base.type, 0),
       coalesce(format_type(base.type, CASE
           WHEN base.type <> ALL ('{varchar,bpchar,bit,varbit,varchar[],bit[],varbit[]}'::regtype[]::oid[])
           THEN base.modifier ELSE -1 END), '')
FROM t
LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN LATERAL (
    WITH RECURSIVE chain (depth, type, modifier) AS (
        SELECT 0, a.atttypid, a.atttypmod
        UNION ALL
        SELECT depth + 1, d.typbasetype, d.typtypmod
        FROM chain, LATERAL (SELECT * FROM pg_type WHERE oid = chain.type AND typtype = 'd' LIMIT 1) d
    )
    SELECT type, modifier FROM chain ORDER BY depth DESC LIMIT 1
) base ON true
