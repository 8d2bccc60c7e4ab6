CREATE TABLE samples (
  id INT,
  x DOUBLE
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       x < 1000 AND CAST(x AS DECIMAL(10, 2)) > 1 AS in_range
FROM samples;
