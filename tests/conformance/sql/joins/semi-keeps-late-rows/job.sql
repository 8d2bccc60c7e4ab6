CREATE TABLE orders (
  order_id INT,
  customer STRING,
  amount INT,
  order_time TIMESTAMP(3),
  WATERMARK FOR order_time AS order_time - INTERVAL '2' SECOND
) WITH (
  'connector' = 'filesystem',
  'path' = 'orders.csv',
  'format' = 'csv'
);

CREATE TABLE payments (
  payment_id INT,
  customer STRING,
  paid INT,
  pay_time TIMESTAMP(3),
  WATERMARK FOR pay_time AS pay_time - INTERVAL '2' SECOND
) WITH (
  'connector' = 'filesystem',
  'path' = 'payments.csv',
  'format' = 'csv'
);

SELECT order_id
FROM orders o
WHERE EXISTS (SELECT * FROM payments p WHERE o.customer = p.customer AND o.amount > p.paid + 25);
