CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT id, place
FROM (
  SELECT id, CHAR_LENGTH(city) - ASCII(city) % 2 - 1 AS quota,
         ROW_NUMBER() OVER (PARTITION BY city ORDER BY price DESC) AS place
  FROM orders WHERE city IS NOT NULL
)
WHERE place <= quota;
