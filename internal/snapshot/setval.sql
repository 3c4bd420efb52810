-- Sets the sequences named $1 to values $2, called or not by $3, with up to $4
-- steps of headroom, and only forward where $5 says so. The arithmetic is
-- numeric because it can overflow bigint.
SELECT setval(seqrelid, (value + seqincrement * CASE WHEN called THEN greatest(least($4::int8, div(room, 2)), 0) ELSE 0 END)::int8, called)
FROM unnest($1::text[], $2::int8[], $3::bool[], $5::bool[]) AS wanted (name, value, called, at_least)
JOIN pg_sequence ON seqrelid = to_regclass(name),
     div(CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END - value::numeric, seqincrement) AS room
WHERE CASE WHEN at_least THEN sign(seqincrement::numeric) * (value::numeric + seqincrement * called::int
               - coalesce(pg_sequence_last_value(seqrelid)::numeric + seqincrement, seqstart)) >= 0
           ELSE true END
