-- Inserts and updates over 500 tables.
DO $$ BEGIN
    FOR i IN 1..{500} LOOP
        EXECUTE format('CREATE TABLE t%s(id int PRIMARY KEY, n int, note text)', i);
        EXECUTE format('INSERT INTO t%s SELECT g, 0, md5(g::text) FROM generate_series(1, 100) g', i);
        COMMIT;
    END LOOP;
END $$;

-- backlog
DO $$ BEGIN
    FOR i IN 1..{150000} LOOP
        EXECUTE format('INSERT INTO t%s VALUES ($1, 0, md5($1::text))', random(1, {500})) USING -i;
        EXECUTE format('UPDATE t%s SET n = n + 1 WHERE id = $1', random(1, {500})) USING random(1, 100);
        COMMIT;
    END LOOP;
END $$;
