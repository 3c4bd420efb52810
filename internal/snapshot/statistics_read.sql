-- The statistics of columns $2 of table $1, or NULL if a fifth of its rows have changed since they were taken.
SELECT json_agg(s)::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT attname, null_frac, avg_width, n_distinct, most_common_vals::text, most_common_freqs, histogram_bounds::text,
           correlation, most_common_elems::text, most_common_elem_freqs, elem_count_histogram
    FROM pg_stats
    WHERE schemaname = n.nspname AND tablename = c.relname AND attname = ANY ($2::name[]) AND NOT inherited) s
WHERE c.oid = $1 AND pg_stat_get_mod_since_analyze(c.oid) < c.reltuples / 5
