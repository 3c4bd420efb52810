-- What keeps the role from reading the source's tables and sequences $1.
SELECT ARRAY(SELECT DISTINCT relnamespace::regnamespace::text FROM pg_class
             WHERE oid = ANY ($1) AND NOT has_schema_privilege(relnamespace, 'USAGE') ORDER BY 1),
       array_agg(name) FILTER (WHERE NOT has_table_privilege(oid, 'SELECT')),
       array_agg(name) FILTER (WHERE relkind = 'r' AND row_security_active(oid))
FROM (SELECT *, oid::regclass::text AS name FROM pg_class WHERE oid = ANY ($1::oid[]) ORDER BY name) c
