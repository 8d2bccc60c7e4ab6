CREATE TABLE orders (
  id INT,
  epoch AS CAST(TO_TIMESTAMP_LTZ(0, 3) AS STRING)
) WITH ('connector' = 'filesystem', 'path' = 'ids.csv', 'format' = 'csv');

SET 'table.local-time-zone' = 'Asia/Tokyo';

SELECT id, epoch FROM orders;
