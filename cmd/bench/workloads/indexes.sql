-- Eight indexes, and updates that touch them.
CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {200000}) i;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);
CREATE INDEX ON events(at);
CREATE INDEX ON events(amount);
CREATE INDEX ON events(note);
CREATE INDEX ON events(account, at);
CREATE INDEX ON events(upper(note));
CREATE INDEX ON events(amount, id) WHERE amount > 500;

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{100000} LOOP
        k := random(1, {200000});
        INSERT INTO events VALUES (-i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text));
        UPDATE events SET amount = amount + 1, at = now() WHERE id = k;
        COMMIT;
    END LOOP;
END $$;
