-- A bank whose every committed state passes audit.sql.
CREATE TABLE accounts(id int PRIMARY KEY, balance bigint NOT NULL, version bigint NOT NULL, terms text);
ALTER TABLE accounts ALTER terms SET STORAGE EXTERNAL;
INSERT INTO accounts SELECT i, 1000, 0, repeat(md5(i::text), 100) FROM generate_series(1, 100) i;

-- It has no key and many equal rows, so nothing but exactly-once delivery keeps it right.
CREATE TABLE ledger(account int, amount bigint);
INSERT INTO ledger SELECT id, balance FROM accounts;

-- It is outside the audit, so it may be rewritten and copied again.
CREATE TABLE notes(id int PRIMARY KEY, n bigint);

CREATE PROCEDURE transfer(payer int, payee int, moved int) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM accounts WHERE id IN (payer, payee) ORDER BY id FOR UPDATE;
    UPDATE accounts SET balance = balance - moved, version = version + 1 WHERE id = payer;
    INSERT INTO ledger(account, amount) VALUES (payer, -moved), (payee, moved);
    UPDATE accounts SET balance = balance + moved WHERE id = payee;
    INSERT INTO notes VALUES (payer, 1) ON CONFLICT (id) DO UPDATE SET n = notes.n + 1;
    IF moved = 1 THEN
        WITH folded AS (DELETE FROM ledger WHERE account = payer RETURNING amount)
        INSERT INTO ledger(account, amount) SELECT payer, sum(amount) FROM folded;
    ELSIF moved = 2 THEN
        UPDATE ledger SET amount = amount WHERE account = payee;
    END IF;
END $$;
