-- Every operator of SQL, with all its state in files and pages.
SET 'floodmark.state.max-memory' = '1';
CREATE TABLE clicks (
  id INT, name STRING, points INT, amount DECIMAL(10, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '2' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'clicks.csv', 'format' = 'csv');

CREATE TABLE results (operator STRING, fields STRING) WITH ('connector' = 'print');

CREATE VIEW latest AS SELECT id, points, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY points ORDER BY ts DESC) AS place FROM clicks) WHERE place = 1;

EXECUTE STATEMENT SET BEGIN
INSERT INTO results SELECT 'tumble', CAST(ROW(window_end, COUNT(*), SUM(points), AVG(amount), SUM(points * 0.5e0), MIN(points), MAX(name),
    COUNT(DISTINCT points), COUNT(DISTINCT name), VAR_POP(points), VAR_POP(points * 0e0), COLLECT(points)) AS STRING)
  FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND) GROUP BY window_start, window_end;
INSERT INTO results SELECT 'hop', CAST(ROW(window_end, name, ARRAY_AGG(id), ARRAY_AGG(DISTINCT points)) AS STRING)
  FROM HOP(TABLE clicks, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '15' SECOND) GROUP BY window_start, window_end, name;
INSERT INTO results SELECT 'cumulate', CAST(ROW(window_end, FIRST_VALUE(id), SUM(DISTINCT points)) AS STRING)
  FROM CUMULATE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND) GROUP BY window_start, window_end;
INSERT INTO results SELECT 'session', CAST(ROW(window_end, name, COUNT(*)) AS STRING)
  FROM SESSION(TABLE clicks PARTITION BY name, DESCRIPTOR(ts), INTERVAL '4' SECOND) GROUP BY window_start, window_end, name;
INSERT INTO results SELECT 'rows of sessions', CAST(ROW(window_end, id) AS STRING)
  FROM SESSION(TABLE clicks PARTITION BY name, DESCRIPTOR(ts), INTERVAL '4' SECOND);
INSERT INTO results SELECT 'groups', CAST(ROW(names, COUNT(*), MAX(total)) AS STRING)
  FROM (SELECT COUNT(DISTINCT id) AS names, SUM(amount) AS total FROM clicks GROUP BY points) GROUP BY names;
INSERT INTO results SELECT 'regular join', CAST(ROW(a.id, b.id) AS STRING)
  FROM clicks a LEFT JOIN clicks b ON a.id = b.id + 30;
INSERT INTO results SELECT 'interval join', CAST(ROW(a.id, b.id) AS STRING)
  FROM clicks a LEFT JOIN clicks b ON a.points = b.points AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '5' SECOND;
INSERT INTO results SELECT 'window join', CAST(ROW(a.id, b.id) AS STRING)
  FROM (SELECT * FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND)) a
  JOIN (SELECT * FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND)) b
    ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.id = b.id + 4;
INSERT INTO results SELECT 'temporal join', CAST(ROW(a.id, b.id) AS STRING)
  FROM clicks a JOIN latest FOR SYSTEM_TIME AS OF a.ts b ON a.points = b.points;
INSERT INTO results SELECT 'first row', CAST(ROW(id, points) AS STRING)
  FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY points ORDER BY ts) AS place FROM clicks) WHERE place = 1;
INSERT INTO results SELECT 'top', CAST(ROW(id, place) AS STRING)
  FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY name ORDER BY amount) AS place FROM clicks) WHERE place <= 2;
INSERT INTO results SELECT 'window top', CAST(ROW(id, place) AS STRING)
  FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY amount) AS place
    FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '20' SECOND))
  WHERE place <= 2;
INSERT INTO results SELECT 'over', CAST(ROW(id, SUM(points) OVER (PARTITION BY name ORDER BY ts)) AS STRING)
  FROM clicks;
INSERT INTO results SELECT 'bounded over', CAST(ROW(id, MAX(points) OVER (PARTITION BY name ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)) AS STRING)
  FROM clicks;
INSERT INTO results SELECT 'sorted over', CAST(ROW(id, SUM(points) OVER (PARTITION BY name ORDER BY amount)) AS STRING)
  FROM clicks;
INSERT INTO results SELECT 'pattern', CAST(ROW(first_id, last_id) AS STRING)
  FROM clicks MATCH_RECOGNIZE (PARTITION BY name ORDER BY ts MEASURES low.id AS first_id, high.id AS last_id
    PATTERN (low other*? high) DEFINE low AS low.points < 4, high AS high.points > 6);
INSERT INTO results SELECT 'sort', CAST(id AS STRING) FROM clicks ORDER BY ts;
END;
