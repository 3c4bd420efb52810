-- Each sequence with a column that takes its values from it, by a default or as an identity.
WITH feeds (sequence, relid, attnum) AS (
    SELECT d.refobjid, a.adrelid, a.adnum FROM pg_attrdef a
    JOIN pg_depend d ON (d.classid, d.objid) = (a.tableoid, a.oid) AND d.refclassid = 'pg_class'::regclass
    UNION ALL
    SELECT objid, refobjid, refobjsubid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i' AND refobjsubid > 0
)
SELECT sn.nspname::text, s.relname::text, tn.nspname::text, t.relname::text, a.attname::text
FROM feeds
JOIN pg_class s ON s.oid = feeds.sequence AND s.relkind = 'S' JOIN pg_namespace sn ON sn.oid = s.relnamespace
JOIN pg_class t ON t.oid = feeds.relid JOIN pg_namespace tn ON tn.oid = t.relnamespace
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (feeds.relid, feeds.attnum)
