CREATE TABLE customers (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email  text NOT NULL UNIQUE,
    spent  numeric(12, 2) NOT NULL DEFAULT 0
);

CREATE TABLE orders (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id  bigint NOT NULL,
    amount       numeric(8, 2) NOT NULL,
    placed_at    timestamptz NOT NULL DEFAULT now()
);

-- No key, as with many a log table.
CREATE TABLE events (
    at      timestamptz NOT NULL DEFAULT now(),
    detail  jsonb NOT NULL
);

INSERT INTO customers (email) SELECT 'customer' || n || '@example.com' FROM generate_series(1, 10000) n;
INSERT INTO orders (customer_id, amount) SELECT 1 + n % 10000, 1 + n % 97 FROM generate_series(1, 200000) n;
UPDATE customers SET spent = total
FROM (SELECT customer_id, sum(amount) AS total FROM orders GROUP BY 1) o
WHERE id = o.customer_id;

CREATE INDEX ON orders (customer_id);
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
ANALYZE;
