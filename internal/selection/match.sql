-- The tables whose schema matches $1 and whose name matches $2, and their partitions.
SELECT DISTINCT coalesce(tree.relid::oid, c.oid)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN LATERAL pg_partition_tree(CASE WHEN c.relkind = 'p' THEN c.oid END) tree ON true
WHERE c.relkind IN ('r', 'p')
  AND n.nspname !~ '^(pg_|information_schema$|pgratchet$)'
  AND n.nspname ~ $1 AND c.relname ~ $2
