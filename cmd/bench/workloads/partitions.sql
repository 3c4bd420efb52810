-- Inserts and updates over 64 hash partitions.
CREATE TABLE items(id int PRIMARY KEY, n int, note text) PARTITION BY HASH (id);
DO $$ BEGIN
    FOR p IN 0..63 LOOP
        EXECUTE format('CREATE TABLE items_%s PARTITION OF items FOR VALUES WITH (MODULUS 64, REMAINDER %1$s)', p);
    END LOOP;
END $$;

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{150000} LOOP
        k := random(1, i);
        INSERT INTO items VALUES (i, 0, md5(i::text));
        UPDATE items SET n = n + 1 WHERE id = k;
        COMMIT;
    END LOOP;
END $$;
