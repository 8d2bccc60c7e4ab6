-- The positions of the sources that are not text files.
CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen',
  'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '200');
CREATE TABLE stored (n INT) WITH ('connector' = 'filesystem', 'path' = 'numbers.parquet', 'format' = 'parquet');

SELECT origin, COUNT(*), SUM(n) FROM (
  SELECT 'datagen' AS origin, n FROM numbers
  UNION ALL SELECT 'parquet', n FROM stored
  UNION ALL VALUES ('values', 1), ('values', 2)
) GROUP BY origin;
