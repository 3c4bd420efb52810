-- The fence's own objects. {fence} is the name that they share. The functions run
-- as their owner because the application has no rights in our schema.
--
-- The sequence holds 0 while the fence is down, 1 while only transactions that
-- have already written may go on, and 2 when none may.
CREATE SEQUENCE pgratchet."{fence}" MINVALUE 0 MAXVALUE 2 START 0;

CREATE FUNCTION pgratchet."{fence}_check"() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    level int8 := (SELECT last_value FROM pgratchet."{fence}");
BEGIN
    IF level = 2 OR level = 1 AND pg_current_xact_id_if_assigned() IS NULL THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = 'this database is read-only: pgratchet has fenced it for a cutover',
            HINT = 'Connect to the new primary. To lift the fence, run pgratchet cutover --abort.';
    END IF;
END $$;

CREATE FUNCTION pgratchet."{fence}"() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgratchet."{fence}_check"();
    RETURN NULL;
END $$;

-- A statement locks its table before the trigger fires, so every writer that
-- has passed shows in pg_locks. DDL may lock no table of ours, so it takes this.
CREATE FUNCTION pgratchet."{fence}_ddl"() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('{fence}'), 0);
    PERFORM pgratchet."{fence}_check"();
END $$;

REVOKE ALL ON FUNCTION pgratchet."{fence}_check", pgratchet."{fence}", pgratchet."{fence}_ddl" FROM PUBLIC;
