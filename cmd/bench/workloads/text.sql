-- Text keys: an insert and an update a transaction.
CREATE TABLE items(id text PRIMARY KEY, n int, note text);
INSERT INTO items SELECT 'customer/' || md5(i::text), 0, md5(i::text) FROM generate_series(1, {300000}) i;

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{150000} LOOP
        k := random(1, {300000});
        INSERT INTO items VALUES ('customer/' || md5((-i)::text), 0, md5(i::text));
        UPDATE items SET n = n + 1 WHERE id = 'customer/' || md5(k::text);
        COMMIT;
    END LOOP;
END $$;
