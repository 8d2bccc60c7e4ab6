SET 'execution.runtime-mode' = 'batch';

CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE TABLE payments (
  order_id INT,
  amount INT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'payments.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT id,
       (SELECT APPROX_COUNT_DISTINCT(amount) FROM payments WHERE order_id = o.id) AS amounts,
       (SELECT COUNT(*) + 1 FROM payments WHERE order_id = o.id) AS attempts
FROM orders o;
