CREATE TABLE words (word STRING, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'words.csv', 'format' = 'csv');

SELECT window_start, window_end, ARRAY_AGG(DISTINCT word) AS words
FROM TABLE(HOP(TABLE words, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND))
GROUP BY window_start, window_end;
