-- One update a transaction, scattered over the table.
CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {1000000}) i;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{400000} LOOP
        k := random(1, {1000000});
        UPDATE events SET amount = amount + 1, at = now() WHERE id = k;
        COMMIT;
    END LOOP;
END $$;
