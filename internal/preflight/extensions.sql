-- For each extension in $1, in order, the fields of type extension.
SELECT coalesce(e.installed_version, e.default_version, ''), coalesce(e.installed_version IS NULL AND v.superuser AND NOT v.trusted, false)
FROM unnest($1::name[]) WITH ORDINALITY AS wanted (name, position)
LEFT JOIN pg_available_extensions e USING (name)
LEFT JOIN pg_available_extension_versions v ON v.name = e.name AND v.version = e.default_version
ORDER BY wanted.position
