CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE OR REPLACE VIEW orders AS SELECT 1 AS id;

SELECT * FROM orders;
