-- The columns of table $1, whose tree of partitions is $2.
SELECT a.attname::text,
       a.attgenerated <> '',
       EXISTS (
           SELECT FROM pg_attribute same
           WHERE same.attrelid = ANY ($2::oid[]) AND same.attname = a.attname
             AND (EXISTS (SELECT FROM pg_index i
                          WHERE i.indrelid = same.attrelid AND (i.indisprimary OR i.indisreplident)
                            AND same.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]))
                  -- A table depends on the columns of its partition key, in expressions too.
                  OR EXISTS (SELECT FROM pg_depend d
                             WHERE d.classid = 'pg_class'::regclass AND d.objid = same.attrelid AND d.objsubid = same.attnum
                               AND d.refclassid = d.classid AND d.refobjid = d.objid AND d.refobjsubid = 0 AND d.deptype = 'i'))
       ),
       -- A generated column depends on what it reads: itself up to version 14, and then through its expression.
       ARRAY(SELECT DISTINCT g.attname::text
             FROM pg_attribute g
             JOIN pg_attrdef e ON (e.adrelid, e.adnum) = (g.attrelid, g.attnum)
             JOIN pg_depend d ON (d.classid, d.objid, d.objsubid) IN ((e.tableoid, e.oid, 0), ('pg_class'::regclass::oid, g.attrelid, g.attnum::int))
             WHERE g.attrelid = a.attrelid AND g.attgenerated <> '' AND g.attnum <> a.attnum
               AND (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass::oid, a.attrelid, a.attnum::int)),
       format_type(base.oid, -1),
       base.oid <> a.atttypid,
       base.typcollation <> 0,
       base.typcategory IN ('D', 'R'),
       coalesce((SELECT n.nspname::text
                 FROM pg_opclass class
                 JOIN pg_am am ON am.oid = class.opcmethod AND am.amname = 'btree'
                 JOIN pg_amop member ON member.amopfamily = class.opcfamily AND member.amopstrategy = 3
                                    AND member.amoplefttype = base.oid AND member.amoprighttype = base.oid
                 JOIN pg_operator op ON op.oid = member.amopopr
                 JOIN pg_namespace n ON n.oid = op.oprnamespace
                 WHERE class.opcdefault AND class.opcintype = base.oid), 'pg_catalog')
FROM pg_attribute a,
LATERAL (
    WITH RECURSIVE chain AS (
        SELECT oid, typbasetype, typcollation, typcategory FROM pg_type WHERE oid = a.atttypid
        UNION ALL
        SELECT t.oid, t.typbasetype, t.typcollation, t.typcategory FROM chain JOIN pg_type t ON t.oid = chain.typbasetype
    )
    SELECT * FROM chain WHERE typbasetype = 0
) base
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
