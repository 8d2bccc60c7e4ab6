-- A price drops by over 50 within five seconds.
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, dropped_at TIMESTAMP(3), difference BIGINT
) WITH ('connector' = 'blackhole');

INSERT INTO results
SELECT * FROM bid MATCH_RECOGNIZE (
  PARTITION BY auction, bidder ORDER BY `dateTime`
  MEASURES low.`dateTime` AS dropped_at, opening.price - low.price AS difference
  AFTER MATCH SKIP PAST LAST ROW
  PATTERN (opening steady* low) WITHIN INTERVAL '5' SECOND
  DEFINE steady AS steady.price > opening.price - 50, low AS low.price < opening.price - 50);
