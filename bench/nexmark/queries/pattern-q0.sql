-- A bidder's prices for an auction fall, and then rise.
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, began TIMESTAMP(3), lowest TIMESTAMP(3), ended TIMESTAMP(3)
) WITH ('connector' = 'blackhole');

INSERT INTO results
SELECT * FROM bid MATCH_RECOGNIZE (
  PARTITION BY auction, bidder ORDER BY `dateTime`
  MEASURES opening.`dateTime` AS began, LAST(fall.`dateTime`) AS lowest, LAST(rise.`dateTime`) AS ended
  AFTER MATCH SKIP TO LAST rise
  PATTERN (opening fall+ rise)
  DEFINE
    fall AS (LAST(fall.price, 1) IS NULL AND fall.price < opening.price) OR fall.price < LAST(fall.price, 1),
    rise AS rise.price > LAST(fall.price, 1));
