CREATE TABLE samples (
  id INT,
  s STRING
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       s IS JSON AS is_json,
       s IS JSON SCALAR AS is_scalar,
       JSON_VALUE(s, '$') AS whole,
       JSON_VALUE(s, '$.a') AS part
FROM samples;
