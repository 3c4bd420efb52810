-- The tables whose schema matches $1 and whose name matches $2, and their
-- partitions. Unlike pg_partition_tree, this locks nothing.
WITH RECURSIVE tree (oid) AS (
    SELECT c.oid
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p')
      AND n.nspname !~ '^(pg_|information_schema$|pgratchet$)'
      AND n.nspname ~ $1 AND c.relname ~ $2
    UNION
    SELECT c.oid
    FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
)
TABLE tree
