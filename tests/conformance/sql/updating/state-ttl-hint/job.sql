CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE TABLE cities (
  name STRING,
  country STRING
) WITH ('connector' = 'filesystem', 'path' = 'cities.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT /*+ STATE_TTL('named' = '0s') */ country, COUNT(*) AS total
FROM (
  SELECT /*+ STATE_TTL('o' = '1d', 'cities' = '2 h') */ country FROM orders o JOIN cities ON o.city = cities.name
) named
GROUP BY country;
