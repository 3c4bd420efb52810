-- The first table named $2 in the schemas $1, with itself and its partitions, and then its inheritance children.
SELECT c.oid, c.oid::regclass::text, c.relispartition,
       ARRAY(SELECT oid FROM pg_class
             WHERE oid = c.oid OR c.relkind = 'p' AND relispartition AND c.oid IN (SELECT pg_partition_ancestors(oid))),
       ARRAY(WITH RECURSIVE heir (oid) AS (
                 SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'r'
                 UNION SELECT inhrelid FROM heir JOIN pg_inherits ON inhparent = heir.oid)
             TABLE heir)
FROM unnest($1::text[]) WITH ORDINALITY AS path (schema, position)
JOIN pg_namespace n ON n.nspname = path.schema
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = $2::text AND c.relkind IN ('r', 'p')
ORDER BY path.position
LIMIT 1
