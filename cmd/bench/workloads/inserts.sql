-- One insert a transaction.
CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);

-- backlog
DO $$ BEGIN
    FOR i IN 1..{500000} LOOP
        INSERT INTO events VALUES (i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text));
        COMMIT;
    END LOOP;
END $$;
