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
       CAST((ts - TIMESTAMP '2024-03-01 10:00:10') DAY AS STRING) AS as_text,
       EXTRACT(DAY FROM (ts - TIMESTAMP '2024-02-27 00:00:00') DAY TO SECOND) AS whole_days,
       (ts - TIMESTAMP '2024-03-01 10:00:00') SECOND > INTERVAL '10' SECOND AS is_later,
       ts + (ts - TIMESTAMP '2023-02-01 10:00:10') MONTH AS by_months,
       (CAST(ts AS DATE) - DATE '2026-03-02') YEAR AS in_months,
       (CAST(ts AS DATE) - DATE '2024-02-01') HOUR AS in_millis,
       ts + INTERVAL quantity MINUTE AS by_column,
       ts - INTERVAL (id + 1) DAY AS by_expression
FROM orders;
