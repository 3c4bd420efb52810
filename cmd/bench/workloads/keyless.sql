-- Updates in a table with no index. The writer goes by ctid only to be quick.
CREATE TABLE events(id bigint, account int, at timestamptz, amount numeric(12, 2), note text);
ALTER TABLE events REPLICA IDENTITY FULL;
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {200000}) i;

-- backlog
DO $$ DECLARE place tid; BEGIN
    FOR place IN SELECT ctid FROM events ORDER BY random() LIMIT {2000} LOOP
        UPDATE events SET amount = amount + 1 WHERE ctid = place;
        COMMIT;
    END LOOP;
END $$;
