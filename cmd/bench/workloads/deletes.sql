-- One delete a transaction, scattered over the table.
CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {1000000}) i;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);

-- backlog
DO $$ BEGIN
    FOR i IN 1..{400000} LOOP
        DELETE FROM events WHERE id = 1 + i * 7919::bigint % {1000000};
        COMMIT;
    END LOOP;
END $$;
