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

SELECT id,
       LEAD(quantity) OVER w AS next_quantity,
       LEAD(quantity, 2, -1) OVER w AS second_next
FROM orders
WINDOW w AS (PARTITION BY buyer ORDER BY ts DESC, id);
