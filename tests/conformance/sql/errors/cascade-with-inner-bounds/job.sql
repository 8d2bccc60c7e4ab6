CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE VIEW fine AS
SELECT window_start, window_end, window_time AS fine_time, SUM(quantity) AS quantity
FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' SECOND)
GROUP BY window_start, window_end, window_time;

SELECT window_start, window_end, SUM(quantity) AS quantity
FROM TUMBLE(TABLE fine, DESCRIPTOR(fine_time), INTERVAL '20' SECOND)
GROUP BY window_start, window_end;
