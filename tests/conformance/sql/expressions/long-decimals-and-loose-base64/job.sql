CREATE TABLE samples (
  id INT,
  s STRING,
  b STRING,
  d DECIMAL(4, 3)
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       CAST(s AS DECIMAL(5, 0)) AS whole,
       CAST(s AS DECIMAL(38, 38)) AS finest,
       FROM_BASE64(b) AS decoded,
       PRINTF('%.2f', d) AS printed,
       PRINTF('%.2f', 1.5) AS printed_literal,
       PRINTF('%s', d) AS as_text
FROM samples;
