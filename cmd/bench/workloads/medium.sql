-- Forty tables of 11 MB, with two indexes each.
DO $$ BEGIN
    FOR i IN 1..40 LOOP
        EXECUTE format('CREATE TABLE t%s AS SELECT g::bigint AS id, random(1, 100000) AS account, now() AS at, md5(g::text) AS note FROM generate_series(1, {120000}) g', i);
        EXECUTE format('ALTER TABLE t%s ADD PRIMARY KEY (id); CREATE INDEX ON t%1$s(account)', i);
        COMMIT;
    END LOOP;
END $$;
