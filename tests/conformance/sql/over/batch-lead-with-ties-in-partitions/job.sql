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

SELECT id, LEAD(id) OVER w AS later, ROW_NUMBER() OVER w AS place
FROM orders
WINDOW w AS (PARTITION BY city ORDER BY quantity / 100 DESC);
