CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT SESSION_START(hopped, INTERVAL '5' SECOND) AS starts, SESSION_ROWTIME(hopped, INTERVAL '5' SECOND) AS ts, SUM(n) AS total
FROM (
  SELECT HOP_ROWTIME(ts, INTERVAL '2' SECOND, INTERVAL '4' SECOND) AS hopped, COUNT(*) AS n
  FROM orders GROUP BY HOP(ts, INTERVAL '2' SECOND, INTERVAL '4' SECOND)
)
GROUP BY SESSION(hopped, INTERVAL '5' SECOND);
