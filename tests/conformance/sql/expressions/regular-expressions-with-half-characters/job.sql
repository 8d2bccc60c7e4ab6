CREATE TABLE samples (
  id INT,
  s STRING
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       REGEXP_REPLACE(s, '[\uD83C-\uDBFF\uDC00-\uDFFF]', '') AS wide_range,
       REGEXP_REPLACE(s, '[\u0080-\uD900]', '') AS ends_in_half,
       REGEXP_REPLACE(s, '\uD83D|a', '') AS lone_half,
       REGEXP_EXTRACT(s, '(?<word>\w)(?:$|;)', 1) AS named,
       REGEXP_EXTRACT(s, '(x$)?(b$|,)(\s)?', 2) AS not_last,
       REGEXP_REPLACE(s, '(?i)B,?$', '!') AS any_case,
       REGEXP_REPLACE(s, '(?m),\Z', '!') AS multiline
FROM samples;
