-- About 815 MB: pgbench at scale 30, and a table with three indexes.
CREATE TABLE branches(bid int PRIMARY KEY, bbalance int, filler char(88));
CREATE TABLE tellers(tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
CREATE TABLE accounts(aid int NOT NULL, bid int, abalance int, filler char(84));
CREATE TABLE history(tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
INSERT INTO branches SELECT i, 0 FROM generate_series(1, 30) i;
INSERT INTO tellers SELECT i, (i - 1) / 10 + 1, 0 FROM generate_series(1, 300) i;
INSERT INTO accounts SELECT i, (i - 1) / 100000 + 1, 0, '' FROM generate_series(1, {3000000}) i;
ALTER TABLE accounts ADD PRIMARY KEY (aid);

CREATE TABLE events(id bigint NOT NULL, account int, at timestamptz, amount numeric(12, 2), note text);
INSERT INTO events SELECT i, random(1, 100000), now(), random(0, 100000) / 100.0, md5(i::text) FROM generate_series(1, {2000000}) i;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events(account);
CREATE INDEX ON events(note);
