-- The last description of each source object, by its key on the source.
CREATE TABLE IF NOT EXISTS pgratchet.schema_object (
  stream_id   text,
  class       oid,
  object      oid,
  description text NOT NULL,
  writer      bigint NOT NULL DEFAULT 0,      -- the source transaction that last changed it
  deferred    boolean NOT NULL DEFAULT false, -- it waits until no table is being copied
  PRIMARY KEY (stream_id, class, object)
);

-- The triggers and rules that are disabled while a stream writes, by their key on the target.
CREATE TABLE IF NOT EXISTS pgratchet.muted_code (
  stream_id text,
  class     oid,
  object    oid,
  firing    text NOT NULL,
  PRIMARY KEY (stream_id, class, object)
);
