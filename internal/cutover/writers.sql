-- The open transactions that may have written behind fence $1, or if $2 is true to any
-- table, each with words for an operator. Their queries are left out, since those may hold secrets.
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()),
writers AS (
    SELECT DISTINCT virtualtransaction, pid
    FROM locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (locktype = 'advisory' AND (classid, objid, objsubid) = (hashtext($1)::oid, 0, 2)
           OR locktype = 'relation'
              AND mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
              AND ($2 OR (SELECT true FROM pg_trigger WHERE tgrelid = relation AND tgname = $1::name)))
)
SELECT virtualtransaction, pid IS NULL, coalesce(
    (SELECT format('process %s (role %s, application %L)', a.pid, a.usename, a.application_name)
     FROM pg_stat_activity a WHERE a.pid = writers.pid),
    (SELECT format('prepared transaction %L', gid)
     FROM pg_prepared_xacts JOIN locks ON transactionid = transaction
     WHERE locks.virtualtransaction = writers.virtualtransaction LIMIT 1),
    'transaction ' || virtualtransaction)
FROM writers
ORDER BY pid
