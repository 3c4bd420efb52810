-- Jobs that are queued, claimed and deleted.
CREATE TABLE jobs(id int PRIMARY KEY, state text, payload text);
CREATE INDEX ON jobs(id) WHERE state = 'ready';

-- backlog
SET enable_seqscan = off;

DO $$ BEGIN
    FOR i IN 1..{150000} LOOP
        INSERT INTO jobs VALUES (i, 'ready', repeat(md5(i::text), 4));
        COMMIT;
        UPDATE jobs SET state = 'running' WHERE id = i - 50;
        COMMIT;
        DELETE FROM jobs WHERE id = i - 100;
        COMMIT;
    END LOOP;
END $$;
