-- Whether an enum or a row type inside the types $1 has changed since the
-- snapshot. The server writes such values by its live catalog: a renamed label
-- or a dropped attribute would reach the target ahead of the change itself.
WITH RECURSIVE inside (oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT part.oid FROM inside, LATERAL (
        SELECT unnest(ARRAY[typbasetype, typelem]
                      || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
                      || ARRAY(SELECT rngsubtype FROM pg_range r
                               WHERE typtype IN ('r', 'm') AND t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)))
        FROM pg_type t WHERE t.oid = inside.oid) part (oid)
    WHERE part.oid >= 16384
), relations AS (
    SELECT typrelid FROM pg_type WHERE oid = ANY (ARRAY(TABLE inside))
), replacers (xid) AS (
    SELECT xmax FROM pg_enum WHERE enumtypid = ANY (ARRAY(TABLE inside))
    UNION ALL SELECT xmax FROM pg_class WHERE oid = ANY (ARRAY(TABLE relations)) AND relkind = 'c' -- a table's changes with each TRUNCATE
    UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = ANY (ARRAY(TABLE relations))
)
-- A row that we see, and that a committed transaction replaced, was replaced after the snapshot.
SELECT EXISTS (
    SELECT FROM replacers, txid_snapshot_xmin(txid_current_snapshot()) AS horizon,
         LATERAL (SELECT (xid::text::int8 - horizon) & 4294967295) AS after (distance)
    WHERE CASE WHEN xid <> '0' AND distance < 2147483648 THEN txid_status(horizon + distance) = 'committed' END)
