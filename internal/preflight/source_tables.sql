-- What keeps the source's tables and sequences $1 from being read, or from being copied.
SELECT ARRAY(SELECT DISTINCT relnamespace::regnamespace::text FROM pg_class
             WHERE oid = ANY ($1) AND NOT has_schema_privilege(relnamespace, 'USAGE') ORDER BY 1),
       array_agg(name) FILTER (WHERE NOT has_table_privilege(oid, 'SELECT')),
       array_agg(name) FILTER (WHERE relkind = 'r' AND row_security_active(oid)),
       -- An enum hashes by the OID of its label.
       array_agg(name) FILTER (WHERE oid IN (
           SELECT partrelid FROM pg_partitioned_table JOIN pg_opclass class ON class.oid = ANY (partclass)
           WHERE partstrat = 'h' AND opcintype = 'anyenum'::regtype)),
       -- Text hashes by its bytes.
       array_agg(name) FILTER (WHERE oid IN (SELECT partrelid FROM pg_partitioned_table WHERE partstrat = 'h' AND 0 <> ANY (partcollation)))
FROM (SELECT *, oid::regclass::text AS name FROM pg_class WHERE oid = ANY ($1::oid[]) ORDER BY name) c
