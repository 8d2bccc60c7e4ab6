CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT buyer, id, quantity
FROM (SELECT DISTINCT buyer FROM orders) b,
LATERAL (SELECT id, quantity FROM orders WHERE buyer = b.buyer ORDER BY quantity DESC, id LIMIT 2);
