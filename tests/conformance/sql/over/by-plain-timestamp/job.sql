CREATE TABLE live (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  pt AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = 'live.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT id, SUM(quantity) OVER (PARTITION BY buyer ORDER BY ts) AS so_far FROM live;
