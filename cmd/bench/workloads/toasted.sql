-- Values of 64 kB stored out of line.
CREATE TABLE files(id int PRIMARY KEY, body text STORAGE EXTERNAL);
INSERT INTO files SELECT i, repeat(md5(i::text), 2048) FROM generate_series(1, {12000}) i;
