-- What this cluster gives the users of this database, each worded as the problem
-- of a target that lacks it, where the database is named $1. With $2 it covers
-- every role; otherwise only those that can log in here, and their groups.
WITH RECURSIVE db AS (SELECT * FROM pg_database WHERE datname = current_database()),
acl AS (SELECT a.* FROM db, aclexplode(coalesce(datacl, acldefault('d', datdba))) a),
users (oid) AS (
    SELECT r.oid FROM pg_roles r, db
    WHERE $2 OR r.oid >= 16384 -- the rest come with the server
        AND (rolcanlogin AND has_database_privilege(r.oid, db.oid, 'CONNECT') OR r.oid = datdba OR r.oid IN (SELECT grantee FROM acl))
    UNION
    SELECT roleid FROM pg_auth_members JOIN users ON member = users.oid WHERE roleid >= 16384
),
roles AS (SELECT r.*, quote_ident(rolname) AS name FROM pg_roles r JOIN users USING (oid)),
settings AS (
    SELECT CASE WHEN setrole = 0 THEN format('DATABASE %I', $1::text)
                WHEN setdatabase = 0 THEN format('ROLE %s', setrole::regrole)
                ELSE format('ROLE %s IN DATABASE %I', setrole::regrole, $1::text) END AS holder,
           name, substr(setting, length(name) + 2) AS value, name ~* '\..*(secret|pass|pwd|key|token|conninfo|dsn|ur[il])' AS secret
    FROM pg_db_role_setting, unnest(setconfig) AS setting, split_part(setting, '=', 1) AS name
    WHERE setdatabase IN (0, (SELECT oid FROM db))
      AND (setrole IN (SELECT oid FROM roles) OR setrole = 0 AND setdatabase <> 0)
),
facts (step, problem, sql, secret) AS (
    SELECT 1, format('Role %s does not exist on the target.', name), format('CREATE ROLE %s;', name), ''
    FROM roles
    UNION ALL
    SELECT 2, format('Role %s cannot log in on the target. Passwords are not copied: set one with \password in psql.', name),
           format('ALTER ROLE %s LOGIN;', name), ''
    FROM roles WHERE rolcanlogin
    UNION ALL
    SELECT 3, format('Role %s lacks %s on the target.', name, power), format('ALTER ROLE %s %s;', name, power), ''
    FROM roles, LATERAL (VALUES ('BYPASSRLS', rolbypassrls), ('CREATEDB', rolcreatedb), ('CREATEROLE', rolcreaterole)) p (power, held)
    WHERE held OR $2 AND rolsuper
    UNION ALL
    SELECT 4, format('Role %s is not a member of %s on the target.', name, roleid::regrole),
           format('GRANT %s TO %s;', roleid::regrole, name), ''
    FROM pg_auth_members JOIN roles ON member = roles.oid
    UNION ALL
    SELECT 5, format('Role %s does not own the database on the target.', name), format('ALTER DATABASE %I OWNER TO %s;', $1::text, name), ''
    FROM db JOIN roles ON datdba = roles.oid
    UNION ALL
    SELECT 6, format('%s has not been granted %s on the target''s database.', coalesce('Role ' || name, 'PUBLIC'), privilege_type),
           format('GRANT %s ON DATABASE %I TO %s;', privilege_type, $1::text, coalesce(name, 'PUBLIC')), ''
    FROM acl LEFT JOIN roles ON grantee = roles.oid
    WHERE grantee = 0 OR name IS NOT NULL
    UNION ALL
    SELECT 7, format('The setting %s of %s is missing or different on the target.', name, holder),
           format('ALTER %s SET %I = %s;', holder, name, CASE
               WHEN secret THEN '<the value on the source>'
               -- One literal would make a list of these a single name.
               WHEN name IN ('search_path', 'temp_tablespaces', 'session_preload_libraries', 'local_preload_libraries') THEN coalesce(
                   (SELECT string_agg(quote_literal(coalesce(replace(item[1], '""', '"'), lower(item[2]))), ', ' ORDER BY n)
                    FROM regexp_matches(value, '"((?:[^"]|"")*)"|([^,"\s]+)', 'g') WITH ORDINALITY AS items (item, n)), '''''')
               ELSE quote_literal(value) END),
           CASE WHEN secret THEN encode(sha256(convert_to(value, 'UTF8')), 'hex') ELSE '' END
    FROM settings
)
SELECT problem, sql, secret FROM (SELECT DISTINCT * FROM facts) f ORDER BY step, sql
