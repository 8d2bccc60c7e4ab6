-- State that has a time to live, windows that fire early and late, and the rarer operators and aggregates.
SET 'table.exec.state.ttl' = '100000 d';
SET 'table.exec.emit.early-fire.enabled' = 'true';
SET 'table.exec.emit.early-fire.delay' = '1 h';
SET 'table.exec.emit.late-fire.enabled' = 'true';
SET 'table.exec.emit.late-fire.delay' = '0 s';
SET 'table.exec.emit.allow-lateness' = '10 s';

CREATE TABLE clicks (
  id INT, name STRING, points INT, amount DECIMAL(10, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'clicks.csv', 'format' = 'csv');

CREATE TABLE results (operator STRING, fields STRING) WITH ('connector' = 'print');

EXECUTE STATEMENT SET BEGIN
INSERT INTO results SELECT 'late firing', CAST(ROW(TUMBLE_END(ts, INTERVAL '3' SECOND), name, SUM(points)) AS STRING)
  FROM clicks GROUP BY TUMBLE(ts, INTERVAL '3' SECOND), name;
INSERT INTO results SELECT 'groups', CAST(ROW(name, LISTAGG(CAST(id AS STRING)), PERCENTILE(points, 0.5), LAST_VALUE(id),
    STDDEV_POP(amount), COUNT(DISTINCT points), COUNT(DISTINCT amount)) AS STRING)
  FROM clicks GROUP BY name;
INSERT INTO results SELECT 'json', CAST(ROW(name, JSON_ARRAYAGG(id), JSON_OBJECTAGG(CAST(id AS STRING) VALUE points)) AS STRING)
  FROM clicks GROUP BY name;
INSERT INTO results SELECT 'retracted groups', CAST(ROW(MIN(total), MAX(last_name), COUNT(DISTINCT last_name), AVG(total)) AS STRING)
  FROM (SELECT SUM(amount) AS total, LAST_VALUE(name) AS last_name FROM clicks GROUP BY points);
INSERT INTO results SELECT 'semi join', CAST(id AS STRING) FROM clicks WHERE id IN (SELECT id - 30 FROM clicks);
INSERT INTO results SELECT 'anti join', CAST(id AS STRING) FROM clicks a
  WHERE NOT EXISTS (SELECT 1 FROM clicks b WHERE b.id - 30 = a.id);
INSERT INTO results SELECT 'last row', CAST(ROW(id, points) AS STRING)
  FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY points ORDER BY ts DESC) AS place FROM clicks) WHERE place = 1;
INSERT INTO results SELECT 'range over', CAST(ROW(id, SUM(points) OVER (PARTITION BY name ORDER BY ts
    RANGE BETWEEN INTERVAL '9' SECOND PRECEDING AND CURRENT ROW)) AS STRING)
  FROM clicks;
INSERT INTO results SELECT 'lag', CAST(ROW(id, LAG(points, 2) OVER (PARTITION BY name ORDER BY ts)) AS STRING)
  FROM clicks;
END;
