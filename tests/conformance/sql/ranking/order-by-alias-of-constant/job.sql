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

SELECT 2 AS priority, 2024 AS season, buyer, quantity FROM orders ORDER BY priority, season, quantity LIMIT 1;
