CREATE TABLE ticks (
  page INT, amount BIGINT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3),
  WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = 'ticks', 'properties.bootstrap.servers' = '$servers',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE results (last_ms BIGINT, page INT, ticks BIGINT, total BIGINT) WITH (
  'connector' = 'kafka', 'topic' = 'tick-sums', 'properties.bootstrap.servers' = '$servers',
  'sink.delivery-guarantee' = 'at-least-once', 'properties.linger.ms' = '1', 'format' = 'csv'
);

INSERT INTO results
SELECT MAX(ms), page, COUNT(*), SUM(amount)
FROM TABLE(TUMBLE(TABLE ticks, DESCRIPTOR(ts), INTERVAL '0.1' SECOND))
GROUP BY window_start, window_end, page;
