-- Documents of about 700 bytes, inserted and then edited.
CREATE TABLE docs(id int PRIMARY KEY, doc jsonb);

-- backlog
DO $$ DECLARE k int; BEGIN
    FOR i IN 1..{100000} LOOP
        k := random(1, i);
        INSERT INTO docs SELECT i, jsonb_object_agg('field' || f, jsonb_build_array(f * i, md5((f * i)::text))) FROM generate_series(1, 10) f;
        UPDATE docs SET doc = jsonb_set(doc, '{seen}', to_jsonb(i)) WHERE id = k;
        COMMIT;
    END LOOP;
END $$;
