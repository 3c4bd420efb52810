-- Many small tables.
DO $$ BEGIN
    FOR i IN 1..{5000} LOOP
        EXECUTE format('CREATE TABLE t%s(id int PRIMARY KEY, n int, note text)', i);
        EXECUTE format('INSERT INTO t%s SELECT g, 0, md5(g::text) FROM generate_series(1, 20) g', i);
        COMMIT;
    END LOOP;
END $$;
