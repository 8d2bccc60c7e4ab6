-- The second row is late for the OVER window, whose result is never read.
CREATE TABLE ticks (id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'ticks.csv', 'format' = 'csv');

SELECT id FROM (SELECT id, COUNT(*) OVER (ORDER BY ts) AS so_far FROM ticks);
