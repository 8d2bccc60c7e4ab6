CREATE TABLE cities (
  name STRING,
  country STRING
) WITH ('connector' = 'filesystem', 'path' = 'cities.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

ALTER TABLE cities SET ('csv.null-literal' = 'CH');
CREATE TEMPORARY VIEW cities AS SELECT 1 AS hidden;
DROP TEMPORARY VIEW cities;
DROP TABLE IF EXISTS absent;
CREATE TABLE loud (shout AS UPPER(name)) WITH ('format' = 'csv')
LIKE cities (INCLUDING CONSTRAINTS INCLUDING GENERATED OVERWRITING OPTIONS);

SELECT * FROM loud;
