-- pgbench's transaction at scale 10.
CREATE TABLE branches(bid int PRIMARY KEY, bbalance int, filler char(88));
CREATE TABLE tellers(tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
CREATE TABLE accounts(aid int NOT NULL, bid int, abalance int, filler char(84));
CREATE TABLE history(tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
INSERT INTO branches SELECT i, 0 FROM generate_series(1, 10) i;
INSERT INTO tellers SELECT i, (i - 1) / 10 + 1, 0 FROM generate_series(1, 100) i;
INSERT INTO accounts SELECT i, (i - 1) / 100000 + 1, 0, '' FROM generate_series(1, {1000000}) i;
ALTER TABLE accounts ADD PRIMARY KEY (aid);

-- backlog
DO $$ DECLARE a int; t int; b int; d int; BEGIN
    FOR i IN 1..{200000} LOOP
        a := random(1, {1000000}); t := random(1, 100); b := random(1, 10); d := random(-5000, 5000);
        UPDATE accounts SET abalance = abalance + d WHERE aid = a;
        UPDATE tellers SET tbalance = tbalance + d WHERE tid = t;
        UPDATE branches SET bbalance = bbalance + d WHERE bid = b;
        INSERT INTO history VALUES (t, b, a, d, now());
        COMMIT;
    END LOOP;
END $$;
