CREATE TABLE words (word STRING, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'words.csv', 'format' = 'csv');

SELECT window_start, window_end, LISTAGG(DISTINCT word) AS words, ARRAY_AGG(DISTINCT n) AS numbers
FROM TABLE(TUMBLE(TABLE words, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY window_start, window_end;
