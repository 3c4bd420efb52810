WITH placed AS (
    INSERT INTO orders (customer_id, amount)
    VALUES (1 + floor(random() * 10000), 1 + random() * 99)
    RETURNING id, customer_id, amount
), logged AS (
    INSERT INTO events (detail) SELECT jsonb_build_object('order', id) FROM placed
)
UPDATE customers SET spent = spent + amount FROM placed WHERE customers.id = customer_id
RETURNING placed.id
