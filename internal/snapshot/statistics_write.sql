-- Gives table $1.$2 the statistics $3, and returns whether it now has all that ANALYZE would
-- gather. An index build has counted its rows, unless it has no index or autovacuum is off.
WITH t AS (
    SELECT oid FROM pg_class c
    WHERE oid = format('%I.%I', $1::text, $2::text)::regclass AND reltuples > 0 AND NOT relhassubclass
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indexprs IS NOT NULL)
      AND NOT EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = c.oid)
)
SELECT coalesce(bool_and(CASE WHEN s.attname IS NULL OR typcategory = 'R' THEN false ELSE pg_restore_attribute_stats(
           'schemaname', $1::text, 'relname', $2::text, 'attname', s.attname, 'inherited', false,
           'null_frac', null_frac, 'avg_width', avg_width, 'n_distinct', n_distinct, 'correlation', correlation,
           'most_common_vals', most_common_vals, 'most_common_freqs', most_common_freqs, 'histogram_bounds', histogram_bounds,
           'most_common_elems', most_common_elems, 'most_common_elem_freqs', most_common_elem_freqs,
           'elem_count_histogram', elem_count_histogram) END), false)
FROM t
JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type ON pg_type.oid = a.atttypid
LEFT JOIN json_to_recordset($3::text::json) AS s (
    attname text, null_frac real, avg_width int, n_distinct real, most_common_vals text, most_common_freqs real[], histogram_bounds text,
    correlation real, most_common_elems text, most_common_elem_freqs real[], elem_count_histogram real[]) ON s.attname = a.attname
