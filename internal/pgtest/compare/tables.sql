-- Each user table with the text of its rows as a query. Columns go by name,
-- since a dump and restore may reorder inherited ones.
SELECT c.oid::regclass::text,
       format('SELECT ROW(%s)::text AS line FROM ONLY %s',
              (SELECT string_agg(quote_ident(attname), ', ' ORDER BY convert_to(attname, pg_client_encoding()))
               FROM pg_attribute
               WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
              c.oid::regclass)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = $1::text::"char"
  AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'pgratchet')
  AND NOT EXISTS (SELECT FROM pg_depend JOIN pg_extension x ON x.oid = refobjid
                  WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e' AND (c.oid = ANY (x.extconfig)) IS NOT TRUE)
