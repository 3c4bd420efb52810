-- Each writer numbers its commits.
CREATE TABLE beats(writer int, n int, PRIMARY KEY (writer, n));
