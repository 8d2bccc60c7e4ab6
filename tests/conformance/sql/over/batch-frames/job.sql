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
       SUM(quantity) OVER (ORDER BY price DESC, id ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS moving,
       MAX(price) OVER (PARTITION BY city) AS highest
FROM orders;
