-- Values of 16 kB stored out of line, and updates that leave them alone.
CREATE TABLE files(id int PRIMARY KEY, reads int, body text STORAGE EXTERNAL);

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{20000} LOOP
        k := random(1, i);
        INSERT INTO files VALUES (i, 0, repeat(md5(i::text), 512));
        UPDATE files SET reads = reads + 1 WHERE id = k;
        COMMIT;
    END LOOP;
END $$;
