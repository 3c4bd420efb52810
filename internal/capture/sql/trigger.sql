{{/* describe(scope, OIDs, catalog) plans only the queries that a session comes to need. */}}
{{define "describe_listed"}}
BEGIN
  {{- range .Queries}}
  IF $3 = '{{.Class}}'::regclass THEN
    RETURN QUERY {{template "describe" .}};
  END IF;
  {{- end}}
END
{{end}}

{{/* Whether this transaction wrote a catalog row since its last event. */}}
{{define "touched"}}(age(xmin) <= 0 AND cmin::text::int8 >= last_command){{end}}

{{/* Whether this transaction, or a later one, wrote a catalog row of the table with the given OID. */}}
{{define "written"}}
(SELECT min(age(xmin)) <= 0 FROM (
   SELECT xmin FROM pg_class WHERE oid = {{.}}
   UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = {{.}}
   UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid = {{.}}
   UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = {{.}}
   UNION ALL SELECT xmin FROM pg_index WHERE indrelid = {{.}}
   UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = {{.}}) versions)
{{end}}

{{/* Sets classes and oids to the objects that the command named. */}}
{{define "subjects"}}
IF TG_EVENT = 'sql_drop' THEN
  SELECT jsonb_agg(jsonb_build_object('class', classid::int8, 'oid', objid::int8, 'kind', upper(object_type),
                                      'schema', schema_name, 'name', object_name)),
         array_agg(objid) FILTER (WHERE object_type = 'table'), bool_or(object_type = 'index')
  INTO dropped, dropped_tables, dropped_index
  FROM pg_event_trigger_dropped_objects()
  WHERE objsubid = 0 AND NOT is_temporary AND {{template "ordinary_schema" "coalesce(schema_name, '')"}}
    AND classid IN ({{range $i, $q := .Queries}}{{if $i}}, {{end}}'{{$q.Class}}'::regclass{{end}});
  IF dropped_tables IS NOT NULL THEN
    DELETE FROM pgratchet.forced_identity WHERE relid = ANY (dropped_tables);
  END IF;
  -- What survives the loss of a column, a default, a constraint or its identity's index.
  SELECT array_agg('pg_class'::regclass::oid), array_agg(oid) INTO classes, oids FROM (
    SELECT c.oid FROM pg_event_trigger_dropped_objects() d
      JOIN pg_namespace n ON n.nspname = d.address_names[1]::name
      JOIN pg_class c ON (c.relname, c.relnamespace) = (d.address_names[2]::name, n.oid)
    WHERE d.object_type IN ('table column', 'composite type column', 'default value', 'table constraint') AND NOT d.is_temporary
    UNION
    SELECT c.oid FROM pg_class c
    WHERE dropped_index AND c.relreplident = 'i' AND c.relpersistence <> 't'
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident)) survivors;
ELSIF partial THEN
  -- These commands report only the type of their objects.
  SELECT min(object_type) INTO granted_on FROM pg_event_trigger_ddl_commands() WHERE NOT in_extension;
  SELECT array_agg(tableoid), array_agg(oid) INTO classes, oids FROM (
    SELECT tableoid, oid FROM pg_class WHERE granted_on IN ('TABLE', 'SEQUENCE') AND {{template "touched"}}
    UNION SELECT 'pg_class'::regclass, attrelid FROM pg_attribute WHERE granted_on = 'TABLE' AND {{template "touched"}}
    UNION SELECT tableoid, oid FROM pg_proc WHERE granted_on IN ('FUNCTION', 'PROCEDURE', 'ROUTINE') AND {{template "touched"}}
    UNION SELECT tableoid, oid FROM pg_type WHERE granted_on IN ('TYPE', 'DOMAIN') AND {{template "touched"}}
    UNION SELECT tableoid, oid FROM pg_namespace WHERE granted_on = 'SCHEMA' AND {{template "touched"}}) granted;
ELSE
  SELECT array_agg(classid), array_agg(objid) INTO classes, oids
  FROM pg_event_trigger_ddl_commands()
  WHERE NOT in_extension AND {{template "ordinary_schema" "coalesce(schema_name, '')"}}
    AND classid IN ({{range $i, $q := .Queries}}{{if $i}}, {{end}}'{{$q.Class}}'::regclass{{end}})
    -- A fence puts a trigger on every table.
    AND NOT (classid = 'pg_trigger'::regclass AND EXISTS (
      SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid WHERE t.oid = objid AND pronamespace = 'pgratchet'::regnamespace));
END IF;
{{end}}

{{/* Sets relations and types to those that the subjects are, belong to or pass changes on to. */}}
{{define "owners"}}
WITH RECURSIVE subject AS (SELECT * FROM unnest(classes, oids) s (class, objid)),
family (relid) AS (
  SELECT CASE class::regclass
    WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = objid), objid)
    WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = objid)
    WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = objid)
    WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid)
    WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxrelid FROM pg_statistic_ext WHERE oid = objid)
    WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid) END
  FROM subject
  UNION
  -- A partition that was just detached shows only by its changed row.
  SELECT oid FROM pg_class
  WHERE TG_TAG = 'ALTER TABLE' AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (oids) AND relkind = 'p')
    AND relkind IN ('r', 'p') AND relpersistence <> 't' AND {{template "touched"}}
  UNION
  SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relid)) FROM family)
SELECT ARRAY(SELECT relid FROM family WHERE relid <> 0),
       ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (oids) AND relkind = 'c'
             UNION SELECT contypid FROM pg_constraint WHERE oid = ANY (oids) AND contypid <> 0
             UNION SELECT objid FROM subject WHERE class = 'pg_type'::regclass)
INTO relations, types;
-- A row type passes changes on to the tables that hold it, however deep, and to those that are of it.
IF TG_TAG IN ('ALTER TYPE', 'ALTER TABLE', 'ALTER FOREIGN TABLE', 'CREATE VIEW') OR TG_EVENT = 'sql_drop' THEN
  relations := relations || ARRAY(
    WITH RECURSIVE holder (type) AS (
      SELECT reltype FROM pg_class WHERE oid = ANY (relations) AND reltype <> 0
      UNION
      SELECT unnest(ARRAY(
        SELECT CASE WHEN classid = refclassid THEN objid ELSE (SELECT reltype FROM pg_class WHERE oid = objid) END
        FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = type AND classid IN (refclassid, 'pg_class'::regclass)))
      FROM holder)
    SELECT relid FROM (SELECT (SELECT typrelid FROM pg_type WHERE oid = type) FROM holder) held (relid)
    WHERE relid <> ALL (relations) AND (SELECT relkind IN ('r', 'p') AND relpersistence <> 't' FROM pg_class WHERE oid = relid));
END IF;
-- ATTACH and DETACH leave the parent and its other partitions as they were.
IF TG_TAG = 'ALTER TABLE' AND TG_EVENT = 'ddl_command_end' AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (oids) AND relkind = 'p') THEN
  relations := ARRAY(
    SELECT member FROM unnest(relations) member
    WHERE member = ANY (oids) OR EXISTS (SELECT FROM {{template "lineage" "member"}} l WHERE {{template "written" "l.oid"}}));
END IF;
{{end}}

{{/* The objects to describe, by catalog. */}}
{{define "affected"}}
SELECT class, array_agg(objid) FROM (
  SELECT * FROM unnest(classes, oids)
  UNION SELECT 'pg_class'::regclass, unnest(relations)
  UNION SELECT 'pg_type'::regclass, unnest(types)
  UNION SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = ANY (relations)
  UNION SELECT tableoid, oid FROM pg_constraint WHERE conrelid = ANY (relations)
  UNION SELECT tableoid, oid FROM pg_constraint WHERE contypid = ANY (types)
  UNION SELECT tableoid, oid FROM pg_trigger WHERE tgrelid = ANY (relations)
  UNION SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = ANY (relations)
  UNION SELECT tableoid, oid FROM pg_policy WHERE polrelid = ANY (relations)
  UNION SELECT tableoid, oid FROM pg_statistic_ext WHERE stxrelid = ANY (relations)
  -- Owned sequences, and the foreign keys that ALTER COLUMN TYPE rebuilds.
  UNION SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (relations) AND refobjsubid > 0
          AND (classid = 'pg_class'::regclass OR classid = 'pg_constraint'::regclass AND TG_TAG = 'ALTER TABLE')
  -- An extension may bring others, and schemas, unannounced.
  UNION SELECT unnest(ARRAY[tableoid, 'pg_namespace'::regclass::oid]), unnest(ARRAY[oid, extnamespace])
        FROM pg_extension WHERE TG_TAG = 'CREATE EXTENSION'
) affected (class, objid) GROUP BY class
{{end}}

{{/* log(event) leaves the event in the WAL and nothing in the table. */}}
{{define "log"}}
DECLARE
  written record;
BEGIN
  INSERT INTO {{.Events}} (event) VALUES ($1::text) RETURNING id, cmin INTO written;
  DELETE FROM {{.Events}} WHERE id = written.id;
  IF $1 ->> 'dropped' IS NULL THEN -- drops are reported before their command ends
    PERFORM set_config('pgratchet.command_{{.StreamID}}', written.cmin::text, true);
  END IF;
END
{{end}}

{{/* Reports an error in place of raising it, and names the tables that it concerns. */}}
{{define "confess"}}
BEGIN
  PERFORM {{.Function "log"}}(jsonb_build_object('tag', TG_TAG, 'failure', SQLERRM, 'objects', (
    SELECT jsonb_agg({{template "ref" (list "c.tableoid" "c.oid")}} || jsonb_build_object('schema', n.nspname, 'name', c.relname))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = ANY (relations || oids) AND {{.Function "wanted"}}(scope, c.oid))));
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'pgratchet could not record this schema change: %', SQLERRM;
END;
{{end}}

{{define "wanted"}}BEGIN RETURN (SELECT {{template "candidate"}} FROM pg_class c WHERE c.oid = $2); END{{end}}

{{define "capture"}}
#variable_conflict use_column
DECLARE
  scope   CONSTANT jsonb := {{literal .JSON}};
  partial CONSTANT boolean := TG_TAG IN ('GRANT', 'REVOKE');
  -- Anyone may set this, and gains only that their own grants are not followed.
  last_command CONSTANT int8 := coalesce(substring(current_setting('pgratchet.command_{{.StreamID}}', true), '^[0-9]{1,10}$'), '0');
  classes oid[]; oids oid[];
  relations oid[] := '{}'; types oid[] := '{}'; tables oid[] := '{}'; empty int8[]; busy int8[];
  dropped jsonb; dropped_tables oid[]; dropped_index boolean;
  granted_on text; one oid; report jsonb;
BEGIN
  BEGIN
    IF TG_EVENT = 'table_rewrite' THEN
      oids := ARRAY[pg_event_trigger_table_rewrite_oid()];
      IF pg_relation_size(oids[1]) > 0 AND {{.Function "wanted"}}(scope, oids[1]) THEN
        PERFORM {{.Function "log"}}(jsonb_build_object('tag', TG_TAG, 'rewritten', oids::int8[]));
      END IF;
      RETURN;
    END IF;

    {{template "subjects" .}}
    IF oids IS NULL AND dropped IS NULL THEN
      RETURN;
    END IF;
    IF NOT partial THEN
      {{template "owners"}}
      tables := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (relations) AND relkind = 'r' AND relpersistence = 'p');
    END IF;
    -- Asking for FULL where it is forced changes no catalog, so only the text
    -- shows it. A false match merely leaves the table FULL.
    IF TG_TAG = 'ALTER TABLE' THEN
      DELETE FROM pgratchet.forced_identity
      WHERE relid = ANY (oids) AND (
        SELECT strpos(regexp_replace(lower(current_query()), '[\s".]+', ' ', 'g'), ' ' || lower(relname) || ' replica identity full') > 0
        FROM pg_class WHERE oid = relid);
    END IF;
    FOREACH one IN ARRAY tables LOOP
      BEGIN
        IF {{.Function "publish"}}(scope, one) AND pg_relation_size(one) = 0 THEN
          empty := empty || one::int8;
        END IF;
      EXCEPTION WHEN lock_not_available OR duplicate_object THEN -- an old snapshot misses the stream's own addition
        busy := busy || one::int8;
      END;
    END LOOP;

    SELECT jsonb_build_object(
      'tag', TG_TAG, 'partial', partial, 'dropped', dropped, 'empty', empty, 'busy', busy,
      'xid', pg_current_xact_id()::text::numeric, 'snapshot', pg_current_snapshot()::text,
      'subjects', (SELECT jsonb_agg({{template "ref" (list "s.class" "s.objid")}}) FROM unnest(classes, oids) s (class, objid)),
      'objects', (SELECT jsonb_agg(object) FROM ({{template "affected"}}) a (class, list),
                                                {{.Function "describe"}}(scope, a.list, a.class) object))
    INTO report;
    IF dropped IS NOT NULL OR report -> 'objects' <> 'null' THEN
      PERFORM {{.Function "log"}}(report);
    END IF;
  EXCEPTION WHEN OTHERS THEN
    {{template "confess" .}}
  END;

  -- Apart from the rest, so that a table stays writable whatever failed above.
  BEGIN
    FOREACH one IN ARRAY tables LOOP
      PERFORM {{.Function "mend"}}(scope, one);
    END LOOP;
  EXCEPTION WHEN OTHERS THEN
    {{template "confess" .}}
  END;
END
{{end}}
