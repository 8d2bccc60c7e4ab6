-- The same, from each bid on.
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, began TIMESTAMP(3), ended TIMESTAMP(3), mean_price BIGINT
) WITH ('connector' = 'blackhole');

INSERT INTO results
SELECT * FROM bid MATCH_RECOGNIZE (
  PARTITION BY auction, bidder ORDER BY `dateTime`
  MEASURES FIRST(cheap.`dateTime`) AS began, LAST(cheap.`dateTime`) AS ended, AVG(cheap.price) AS mean_price
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (cheap+ dear)
  DEFINE cheap AS AVG(cheap.price) < 10000);
