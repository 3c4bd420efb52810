-- Batch jobs: each transaction loads 40,000 rows, and changes 10,000 older ones.
CREATE TABLE events(id bigint PRIMARY KEY, account int, at timestamptz, amount numeric(12, 2), note text);
CREATE INDEX ON events(account);

-- backlog
DO $$ BEGIN
    FOR job IN 0..{15} LOOP
        INSERT INTO events SELECT 40000 * job + i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, 40000) i;
        UPDATE events SET amount = 0 WHERE id BETWEEN 10000 * job + 1 AND 10000 * job + 10000;
        COMMIT;
    END LOOP;
END $$;
