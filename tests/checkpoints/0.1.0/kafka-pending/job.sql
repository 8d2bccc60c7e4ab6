-- The run that left this checkpoint ended after it had stored it, and before it had sent its messages.
CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'numbers.csv', 'format' = 'csv');
CREATE TABLE sent (n INT, word STRING, headers MAP<STRING, BYTES> METADATA) WITH (
  'connector' = 'kafka', 'topic' = 'stored-pending', 'properties.bootstrap.servers' = '127.0.0.1:19092',
  'key.format' = 'csv', 'key.fields' = 'n', 'value.format' = 'json',
  'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = 'release'
);
INSERT INTO sent SELECT n, 'row ' || CAST(n AS STRING), MAP['from', CAST('then' AS BYTES)] FROM numbers;
