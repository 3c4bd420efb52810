-- Format 1. A change to these tables needs a new version and a migration.
CREATE TABLE pgratchet.format (version int NOT NULL);
INSERT INTO pgratchet.format VALUES (1);

CREATE TABLE pgratchet.stream (
    name          text PRIMARY KEY,
    id            text NOT NULL UNIQUE,
    phase         text NOT NULL,
    system_id     text NOT NULL,
    database_oid  oid NOT NULL,
    database_name text NOT NULL,
    timeline      bigint NOT NULL,
    history       jsonb,
    settings      jsonb NOT NULL,
    last_error    jsonb
);

-- Apart from stream, so that nothing else waits for the row that a batch locks.
CREATE TABLE pgratchet.position (
    stream_id   text PRIMARY KEY REFERENCES pgratchet.stream (id) ON DELETE CASCADE,
    epoch       bigint NOT NULL DEFAULT 0,
    lsn         pg_lsn NOT NULL DEFAULT '0/0',
    data_lsn    pg_lsn NOT NULL DEFAULT '0/0',
    commit_lsn  pg_lsn NOT NULL DEFAULT '0/0',
    commit_xid  bigint NOT NULL DEFAULT 0,
    commit_time timestamptz NOT NULL DEFAULT 'epoch',
    as_of       timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 10);

CREATE TABLE pgratchet.relation (
    stream_id  text,
    source_oid oid,
    name       text NOT NULL,
    state      text NOT NULL,
    PRIMARY KEY (stream_id, source_oid)
);

-- The finished page ranges of tables in their first copy.
CREATE TABLE pgratchet.part (
    stream_id  text,
    source_oid oid,
    first_page bigint,
    end_page   bigint NOT NULL,
    file_node  oid NOT NULL,
    PRIMARY KEY (stream_id, source_oid, first_page)
);

-- Changes that arrived for a table while it was being copied.
CREATE TABLE pgratchet.spool (
    stream_id  text,
    source_oid oid,
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    messages   bytea NOT NULL,
    PRIMARY KEY (stream_id, source_oid, seq)
);

-- The statements of the first schema restore that have yet to run.
CREATE TABLE pgratchet.step (
    stream_id text,
    seq       int,
    entry     jsonb NOT NULL,
    PRIMARY KEY (stream_id, seq)
);

-- The large objects that we copied, each with the stamp that it had on the source.
CREATE TABLE pgratchet.large_object (
    stream_id text,
    oid       oid,
    stamp     text NOT NULL,
    PRIMARY KEY (stream_id, oid)
);

-- The rows that we put into each table of an extension, by their hashes.
CREATE TABLE pgratchet.share (
    stream_id text,
    name      text,
    hashes    int8[] NOT NULL,
    PRIMARY KEY (stream_id, name)
);

CREATE TABLE pgratchet.skipped (
    stream_id   text,
    commit_lsn  pg_lsn,
    commit_xid  bigint NOT NULL,
    commit_time timestamptz NOT NULL,
    skipped_at  timestamptz NOT NULL DEFAULT now(),
    skipped_by  text NOT NULL DEFAULT session_user,
    PRIMARY KEY (stream_id, commit_lsn)
);
