-- One large transaction.
CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);

-- backlog
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {1000000}) i;
