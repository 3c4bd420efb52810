-- The columns and equality operators of a unique index of table $1 that the
-- columns numbered $2 are enough to search. No rows if there is none.
WITH chosen AS (
    SELECT indkey::int2[] AS columns, indclass::oid[] AS classes
    FROM pg_index
    WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL
      AND (indkey::int2[])[0:indnkeyatts - 1] <@ $2::int2[]
    ORDER BY indisprimary DESC, indexrelid
    LIMIT 1
)
SELECT a.attname, format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
FROM chosen, unnest(columns, classes) AS key (num, class)
JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = key.num
JOIN pg_opclass c ON c.oid = key.class
JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = c.opcintype AND m.amoprighttype = c.opcintype
              AND m.amopstrategy = 3 -- a B-tree's equality
JOIN pg_operator o ON o.oid = m.amopopr
