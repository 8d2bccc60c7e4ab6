SET 'table.local-time-zone' = 'America/New_York';
CREATE TABLE samples (
  id INT,
  s STRING
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       TO_TIMESTAMP_LTZ(s, 'yyyy-MM-dd HH:mm:ssXXX') AS instant,
       TO_TIMESTAMP_LTZ(s, 'yyyy-MM-dd HH:mm:ssXXX', 'Asia/Tokyo') AS in_tokyo,
       TO_TIMESTAMP(s, 'yyyy-MM-dd HH:mm:ssXXX') AS wall,
       CAST(TO_TIMESTAMP_LTZ(s, 'yyyy-MM-dd HH:mm:ssXXX') AS STRING) AS in_new_york
FROM samples;
