-- Sends the rows of t, whose key is "id int", through every kind of change,
-- in t itself and in a copy that has no key.
ALTER TABLE t ADD touched bool;
CREATE TABLE seed AS TABLE t;
CREATE TABLE keyless AS TABLE t;
UPDATE seed SET id = id + 100;
-- stream
INSERT INTO t TABLE seed; INSERT INTO keyless TABLE seed;
UPDATE t SET touched = true; UPDATE keyless SET touched = true;
UPDATE seed SET id = id + 100; INSERT INTO t TABLE seed; DELETE FROM keyless WHERE id < 100;
