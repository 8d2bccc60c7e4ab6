CREATE TABLE spans (id INT, starts TIMESTAMP(3), ends TIMESTAMP(3))
WITH ('connector' = 'filesystem', 'path' = 'spans.csv', 'format' = 'csv');

SELECT id,
       TIMESTAMPDIFF(MONTH, starts, ends) AS forward_months,
       TIMESTAMPDIFF(MONTH, ends, starts) AS backward_months,
       TIMESTAMPDIFF(QUARTER, ends, starts) AS backward_quarters,
       TIMESTAMPDIFF(YEAR, ends, starts) AS backward_years,
       (starts - ends) MONTH AS backward_interval
FROM spans;
