-- A digest of large object m.oid, chained over pieces so that any size fits in memory.
WITH RECURSIVE chain (next, digest, more) AS (
    SELECT 0::int8, ''::bytea, true
    UNION ALL
    SELECT next + length(piece), sha256(digest || piece), length(piece) = 1048576
    FROM chain, lo_get(m.oid, next, 1048576) AS piece
    WHERE more
)
SELECT encode(digest, 'hex') FROM chain WHERE NOT more
