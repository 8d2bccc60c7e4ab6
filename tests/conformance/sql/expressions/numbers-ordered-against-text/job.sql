CREATE TABLE samples (
  id INT,
  n INT,
  d DECIMAL(2, 1),
  s STRING
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       n < '1.5' AS whole_literal,
       n < s AS whole_column,
       n >= '3000000000' AS whole_too_large,
       n < '3000000000' AS whole_below_large,
       n IN ('1.5', '2') AS whole_listed,
       n BETWEEN '0.5' AND '1.5' AS whole_between,
       d < '100' AS decimal_literal,
       d < s AS decimal_column,
       d > '0.96' AS decimal_finer,
       d BETWEEN s AND '1000' AS decimal_between
FROM samples;
