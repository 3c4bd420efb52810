{{/* The objects that belong to a table. */}}

{{define "part_of"}}
(SELECT nspname FROM pg_class JOIN pg_namespace ns ON ns.oid = relnamespace WHERE pg_class.oid = {{.}}) AS schema,
{{template "ref" (list "'pg_class'" .)}} AS parent
{{end}}

{{define "attach_to"}}(SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = {{.}}){{end}}

{{/* An index behind a constraint is described as that constraint. */}}
{{define "index"}}
SELECT c.oid, c.relname AS name, 'INDEX' AS kind, {{template "part_of" "i.indrelid"}},
  pg_get_indexdef(c.oid) AS definition,
  {{template "options" (list "c.reloptions" "")}} || {{template "tablespace"}} AS props,
  c.relispartition AS inherited, {{template "attach_to" "c.oid"}} AS attachto
FROM pg_class c JOIN pg_index i ON i.indexrelid = c.oid
WHERE (i.indisvalid OR c.relkind = 'I')
  AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = (i.indrelid, c.oid) AND contype IN ('p', 'u', 'x'))
{{end}}

{{define "constraint"}}
SELECT k.oid, {{template "schema_name" "k.connamespace"}} AS schema, k.conname AS name, 'CONSTRAINT' AS kind,
  CASE WHEN k.conrelid <> 0 THEN {{template "ref" (list "'pg_class'" "k.conrelid")}}
       ELSE {{template "ref" (list "'pg_type'" "k.contypid")}} END AS parent,
  {{template "unmuted" "k"}} AS definition,
  concat_ws(' ', CASE WHEN k.condeferrable THEN 'DEFERRABLE' END, CASE WHEN k.condeferred THEN 'INITIALLY DEFERRED' END
            {{- if ge .Major 18}}, CASE WHEN NOT k.conenforced THEN 'NOT ENFORCED' END{{end}}) AS mode,
  k.contype, k.confrelid::int8 AS "references", NOT k.convalidated AS notvalid,
  k.contype = 'c' AND {{template "impure" "k"}} AS impure,
  NOT k.conislocal OR k.conparentid <> 0 AS inherited,
  CASE WHEN k.contype <> 'f' THEN {{template "attach_to" "k.conindid"}} END AS attachto,
  -- A foreign key cannot hold if the target lacks some of the rows that it refers to.
  k.contype = 'f' AND $1::jsonb ?| '{Include,Exclude,Full}' AND EXISTS (
    SELECT FROM {{template "tree" "k.confrelid"}} referenced
    WHERE {{template "filtered" "referenced.oid"}} OR NOT {{template "selected" "referenced.oid"}}) AS unselected
FROM pg_constraint k
-- A valid NOT NULL is described with its column.
WHERE (k.contype IN ('c', 'f', 'p', 'u', 'x') OR k.contype = 'n' AND NOT k.convalidated)
  -- The server keeps a copy of a foreign key for each partition that it refers to.
  AND NOT EXISTS (SELECT FROM pg_constraint up WHERE up.oid = k.conparentid AND up.confrelid <> k.confrelid)
{{end}}

{{define "muted"}}starts_with(pg_get_constraintdef({{.}}.oid), 'CHECK ((' || {{mutePrefix}}){{end}}

{{/* A constraint's definition. A muted one reads CHECK ((prefix expression)) and then its flags. */}}
{{define "unmuted"}}
CASE WHEN {{.}}.contype = 'c' AND {{template "muted" .}}
     THEN 'CHECK (' || regexp_replace(substr(pg_get_constraintdef({{.}}.oid), length('CHECK ((' || {{mutePrefix}}) + 1),
                                      '\)([A-Z ]*)$', '\1')
     ELSE pg_get_constraintdef({{.}}.oid) END
{{end}}

{{/* Whether a check reads the clock or the session, or calls anything but immutable compiled code. An
     unvalidated one on a domain counts too: the source checks only the columns that an UPDATE names. */}}
{{define "impure"}}
({{.}}.contypid <> 0 AND NOT {{.}}.convalidated OR {{.}}.conbin::text ~ 'SQLVALUEFUNCTION' OR EXISTS (
  SELECT FROM regexp_matches({{.}}.conbin::text, ':(?:op)?funcid ([0-9]+)', 'g') call
  WHERE (SELECT f.provolatile <> 'i' OR f.oid >= 16384 AND lanname NOT IN ('c', 'internal')
         FROM pg_proc f JOIN pg_language ON pg_language.oid = f.prolang WHERE f.oid = call[1]::oid)))
{{end}}

{{define "firing"}}CASE {{.}} WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE' END{{end}}

{{define "trigger"}}
SELECT t.oid, t.tgname AS name, 'TRIGGER' AS kind, {{template "part_of" "t.tgrelid"}},
  pg_get_triggerdef(t.oid) AS definition, t.tgparentid <> 0 AS inherited,
  {{template "firing" "t.tgenabled"}} AS mode
FROM pg_trigger t
-- Up to version 14, a partition's copy of a user's trigger counts as internal.
WHERE (NOT t.tgisinternal OR t.tgparentid <> 0 AND t.tgconstraint = 0)
  AND (SELECT pronamespace::regnamespace::text <> 'pgratchet' FROM pg_proc WHERE oid = t.tgfoid)
{{end}}

{{define "rule"}}
SELECT r.oid, r.rulename AS name, 'RULE' AS kind, {{template "part_of" "r.ev_class"}},
  pg_get_ruledef(r.oid) AS definition, {{template "firing" "r.ev_enabled"}} AS mode
FROM pg_rewrite r
WHERE r.rulename <> '_RETURN'
{{end}}

{{define "policy"}}
SELECT p.oid, p.polname AS name, 'POLICY' AS kind, {{template "part_of" "p.polrelid"}},
  format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', p.polname, p.polrelid::regclass,
         CASE WHEN p.polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
         CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
         coalesce((SELECT string_agg(quote_ident(rolname), ', ' ORDER BY rolname) FROM pg_roles WHERE oid = ANY (p.polroles)), 'PUBLIC'))
    || coalesce(' USING (' || pg_get_expr(p.polqual, p.polrelid) || ')', '')
    || coalesce(' WITH CHECK (' || pg_get_expr(p.polwithcheck, p.polrelid) || ')', '') AS definition,
  ARRAY(SELECT rolname FROM pg_roles WHERE oid = ANY (p.polroles) ORDER BY 1) AS roles
FROM pg_policy p
{{end}}

{{define "statistics"}}
SELECT s.oid, {{template "schema_name" "s.stxnamespace"}} AS schema, s.stxname AS name, 'STATISTICS' AS kind,
  {{template "ref" (list "'pg_class'" "s.stxrelid")}} AS parent,
  pg_get_statisticsobjdef(s.oid) AS definition, pg_get_userbyid(s.stxowner) AS owner,
  jsonb_build_object('statistics', {{template "prop" (list "s.stxstattarget >= 0"
    "'SET STATISTICS ' || s.stxstattarget" "'SET STATISTICS -1'")}}) AS props
FROM pg_statistic_ext s
{{end}}
