CREATE TABLE samples (
  id INT,
  t0 TIMESTAMP(0),
  t1 TIMESTAMP(1),
  t3 TIMESTAMP(3),
  l0 TIMESTAMP_LTZ(0)
) WITH (
  'connector' = 'filesystem',
  'path' = 'samples.jsonl',
  'format' = 'json'
);
SELECT id,
       t0,
       t1,
       l0,
       DATE_FORMAT(t0, 'ss.SSS') AS shown,
       t0 = TIMESTAMP '2024-01-01 10:00:00' AS whole,
       CAST(t0 AS TIMESTAMP(3)) AS widened,
       CAST(t0 AS STRING) AS `text`
FROM samples;
