-- A second unique index. One transaction in a hundred hands a value from one row to another.
CREATE TABLE users(id int PRIMARY KEY, email text UNIQUE, logins int);
INSERT INTO users SELECT i, md5(i::text), 0 FROM generate_series(1, {200000}) i;

-- backlog
DO $$ DECLARE k int; freed text; BEGIN
    FOR i IN 1..{150000} LOOP
        k := random(1, {200000});
        UPDATE users SET email = md5((-i)::text), logins = logins + 1 WHERE id = k RETURNING old.email INTO freed;
        IF i % 100 = 0 THEN
            k := random(1, {200000});
            UPDATE users SET email = freed WHERE id = k;
        END IF;
        COMMIT;
    END LOOP;
END $$;
