-- One row whether or not the slot exists. Going through jsonb makes the
-- columns of later versions optional.
SELECT json_build_object(
    'Exists', s.slot_name IS NOT NULL,
    'Invalid', coalesce(to_jsonb(s) ->> 'invalidation_reason', CASE WHEN s.wal_status = 'lost' THEN 'wal_removed' END),
    'Confirmed', s.confirmed_flush_lsn,
    'Restart', s.restart_lsn,
    'Plugin', CASE WHEN s.database = current_database() THEN s.plugin END,
    'ActivePID', s.active_pid,
    'WALStatus', s.wal_status,
    'SafeWALSize', s.safe_wal_size,
    'Limit', (SELECT nullif(setting::int8, -1) << 20 FROM pg_settings WHERE name = 'max_slot_wal_keep_size'),
    'WALEnd', pg_current_wal_flush_lsn(),
    'Now', clock_timestamp(),
    'Sent', r.sent_lsn,
    'Received', r.write_lsn,
    'DecodingMemory', greatest(memory, CASE WHEN memory = 64 << 20 THEN least(pg_size_bytes(current_setting('effective_cache_size')) / 16, 256 << 20) END),
    'WaitsForStandbys', current_setting('synchronized_standby_slots', true) <> '')
FROM pg_size_bytes(current_setting('logical_decoding_work_mem')) AS memory
LEFT JOIN pg_replication_slots s ON s.slot_name = $1
LEFT JOIN pg_stat_replication r ON r.pid = s.active_pid
