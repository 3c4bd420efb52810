-- Each large object in $1: a token for its contents, and the statements that set
-- its comment and, unless $2, its owner and grants. Who made a grant is left out.
SELECT m.oid, (
    {contents}
), concat_ws('; ',
    (SELECT format('COMMENT ON LARGE OBJECT %s IS %L', m.oid, description)
     FROM pg_description WHERE objoid = m.oid AND classoid = 'pg_largeobject'::regclass),
    CASE WHEN NOT $2 THEN format('ALTER LARGE OBJECT %s OWNER TO %s', m.oid, m.lomowner::regrole) END,
    CASE WHEN NOT $2 AND m.lomacl <> acldefault('L', m.lomowner) THEN concat_ws('; ',
        format('REVOKE ALL ON LARGE OBJECT %s FROM %s', m.oid, m.lomowner::regrole),
        (SELECT string_agg(statement, '; ' ORDER BY statement COLLATE "C")
         FROM (SELECT format('GRANT %s ON LARGE OBJECT %s TO %s%s', privilege_type, m.oid,
                             CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                             CASE WHEN bool_or(is_grantable) THEN ' WITH GRANT OPTION' END) AS statement
               FROM aclexplode(m.lomacl) GROUP BY grantee, privilege_type) grants))
    END)
FROM pg_largeobject_metadata m
WHERE m.oid = ANY ($1::oid[])
