-- Describes the target's tables named in $1, in that order. A missing one is NULL.
SELECT (
    SELECT json_build_object(
        'Columns', (
            SELECT json_agg(json_build_object(
                'Name', a.attname,
                'Declared', format_type(a.atttypid, a.atttypmod),
                'Type', format_type(b.oid, -1),
                'ModifiedType', format_type(b.oid, base.typmod),
                'TypeOID', b.oid::int8,
                'ElementOID', b.oid::int8,
                'ArrayOID', b.typarray::int8,
                'Delimiter', b.typdelim,
                'NotNull', a.attnotnull,
                'Generated', a.attgenerated <> '',
                'AlwaysIdentity', a.attidentity = 'a') ORDER BY a.attnum)
            FROM pg_attribute a
            CROSS JOIN LATERAL (
                WITH RECURSIVE chain (type, typmod, depth) AS (
                    SELECT a.atttypid, a.atttypmod, 0
                    UNION ALL
                    SELECT d.typbasetype, d.typtypmod, depth + 1 FROM chain JOIN pg_type d ON d.oid = chain.type AND d.typtype = 'd')
                SELECT type, typmod FROM chain ORDER BY depth DESC LIMIT 1) base
            JOIN pg_type b ON b.oid = base.type
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
        'Indexes', (
            SELECT json_agg(json_build_object(
                -- Deferrable constraints are checked by triggers, which do not fire for us.
                'Unique', (i.indisunique OR i.indisexclusion) AND i.indimmediate,
                'Columns', (
                    SELECT json_agg(json_build_object(
                        'Name', a.attname,
                        'Operator', format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname),
                        'Collation', (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname)
                                      FROM pg_collation WHERE oid = i.indcollation[k])) ORDER BY k)
                    FROM generate_series(0, i.indnkeyatts - 1) k
                    JOIN pg_opclass oc ON oc.oid = i.indclass[k] AND oc.opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
                    JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy) = (oc.opcfamily, oc.opcintype, oc.opcintype, 3)
                    JOIN pg_operator o ON o.oid = m.amopopr
                    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]
                    WHERE i.indisvalid AND i.indpred IS NULL))
                ORDER BY i.indisreplident DESC, i.indisprimary DESC, i.indexrelid)
            FROM pg_index i WHERE i.indrelid = c.oid),
        -- Whether writing a row runs a user's function: in an index, a generated column or a partition key.
        'RunsCode', EXISTS (
            SELECT FROM (
                SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = c.oid
                UNION ALL SELECT 'pg_class'::regclass, c.oid
                UNION ALL SELECT 'pg_class'::regclass, relid::oid FROM pg_partition_ancestors(c.oid)
                UNION ALL SELECT 'pg_attrdef'::regclass, d.oid FROM pg_attrdef d
                          JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum) AND a.attgenerated <> '' WHERE d.adrelid = c.oid
            ) o (class, oid)
            JOIN pg_depend d ON (d.classid, d.objid) = (o.class, o.oid) AND d.refclassid = 'pg_proc'::regclass
            JOIN pg_proc p ON p.oid = d.refobjid
            JOIN pg_language l ON l.oid = p.prolang AND l.lanname NOT IN ('c', 'internal')),
        -- The owner, if we can write the table as that role.
        'Owner', CASE WHEN NOT c.relforcerowsecurity AND has_schema_privilege(c.relowner, c.relnamespace, 'USAGE')
                       AND pg_has_role(c.relowner, CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END)
                       AND (SELECT bool_and(has_table_privilege(c.relowner, c.oid, p)) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p)
                      THEN pg_get_userbyid(c.relowner) END)
    FROM pg_class c
    WHERE c.oid = to_regclass(wanted.ident) AND c.relkind = 'r')
FROM unnest($1::text[]) WITH ORDINALITY AS wanted (ident, n)
ORDER BY n
