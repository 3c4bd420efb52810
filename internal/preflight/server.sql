-- A server as the fields of type server. $1 begins the names of the stream's own
-- slots. What this stream already holds counts as free, since it is ours to use.
WITH others AS (
    SELECT usesysid, datid FROM pg_stat_activity
    WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND leader_pid IS NULL
      AND pid NOT IN (SELECT pid FROM pg_stat_replication)
      AND NOT (application_name LIKE 'pgratchet %' AND usename = session_user AND datname = current_database())
), slots AS (
    SELECT *, starts_with(slot_name, $1) AS ours FROM pg_replication_slots
), senders AS (
    SELECT slots.slot_type, coalesce(ours, false) OR application_name LIKE 'pgratchet %' AND coalesce(state = 'startup', false) AS ours,
           application_name
    FROM pg_stat_replication LEFT JOIN slots ON active_pid = pid
)
SELECT jsonb_build_object(
    'User', quote_ident(current_user),
    'Database', quote_ident(d.datname),
    'Superuser', current_setting('is_superuser')::bool,
    'BypassesRLS', (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user),
    'MayCreate', has_database_privilege(d.oid, 'CREATE'),
    'MayTemp', has_database_privilege(d.oid, 'TEMP'),
    'InRecovery', pg_is_in_recovery(),
    'Fsync', current_setting('fsync')::bool,
    'Encoding', pg_encoding_to_char(d.encoding),
    -- Each version keeps the provider's locale in a column of its own.
    'Locale', concat_ws('/', d.datcollate, d.datctype, to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale'),
    'Limits', (
        SELECT jsonb_agg(to_jsonb(l)) FROM (VALUES
            ('max_connections', current_setting('max_connections')::int,
             CASE WHEN r.rolsuper THEN 0 ELSE current_setting('superuser_reserved_connections')::int
                                            + coalesce(current_setting('reserved_connections', true)::int, 0) END,
             (SELECT count(*) FROM others), 'ALTER SYSTEM SET max_connections = ', '; and restart'),
            ('the role''s CONNECTION LIMIT', CASE WHEN NOT r.rolsuper THEN r.rolconnlimit END, 0,
             (SELECT count(*) FROM others WHERE usesysid = r.oid), format('ALTER ROLE %I CONNECTION LIMIT ', r.rolname), ';'),
            ('the database''s CONNECTION LIMIT', CASE WHEN NOT r.rolsuper THEN d.datconnlimit END, 0,
             (SELECT count(*) FROM others WHERE datid = d.oid), format('ALTER DATABASE %I CONNECTION LIMIT ', d.datname), ';')
        ) AS l (name, max, reserved, used, before, after)
        WHERE max >= 0),

    'WALLevel', current_setting('wal_level'),
    'MaxSlots', current_setting('max_replication_slots')::int,
    'UsedSlots', (SELECT count(*) FROM slots WHERE NOT ours),
    'MaxSenders', current_setting('max_wal_senders')::int,
    'UsedSenders', (SELECT count(*) FROM senders WHERE NOT ours),
    'WALCap', pg_size_bytes(current_setting('max_slot_wal_keep_size')),
    'SlotTimeout', nullif(current_setting('idle_replication_slot_timeout', true), '0'),
    'OldPrepared', (SELECT array_agg(quote_literal(gid)) FROM pg_prepared_xacts WHERE prepared < now() - interval '1 minute'),

    'HasStandby', EXISTS (SELECT FROM slots WHERE slot_type = 'physical')
               OR EXISTS (SELECT FROM senders WHERE slot_type IS NULL AND application_name !~ '^(pgratchet |pg_basebackup)'),
    'ActiveStandbySlots', (SELECT array_agg(slot_name ORDER BY slot_name) FROM slots WHERE slot_type = 'physical' AND active),
    'AwaitedSlots', string_to_array(lower(translate(current_setting('synchronized_standby_slots', true), ' "', '')), ','),
    'Synchronous', current_setting('synchronous_standby_names') <> '')
FROM pg_database d, pg_roles r
WHERE d.datname = current_database() AND r.rolname = session_user
