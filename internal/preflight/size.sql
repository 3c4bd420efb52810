-- The bytes in tables $1, which are all the tables if $2. It takes no locks, so
-- for a part of the database it relies on the planner's figures.
SELECT CASE WHEN $2 THEN pg_database_size(current_database())
            ELSE coalesce(sum(c.relpages::int8 + coalesce(toast.relpages, 0)), 0)::int8 * current_setting('block_size')::int END
FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
WHERE c.oid = ANY ($1::oid[])
