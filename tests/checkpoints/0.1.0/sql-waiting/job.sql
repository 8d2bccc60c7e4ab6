-- Rows that wait for a slower file, with and without their records, operators over changes, and states of one name.
CREATE TABLE clicks (
  id INT, name STRING, points INT, amount DECIMAL(10, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'clicks', 'format' = 'csv');

CREATE TABLE results (operator STRING, fields STRING) WITH ('connector' = 'print');

EXECUTE STATEMENT SET BEGIN
INSERT INTO results SELECT 'low', CAST(ROW(window_end, name, LISTAGG(CAST(id AS STRING))) AS STRING)
  FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '2' SECOND) WHERE points < 5 GROUP BY window_start, window_end, name;
INSERT INTO results SELECT 'high', CAST(ROW(window_end, name, LISTAGG(CAST(id AS STRING))) AS STRING)
  FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '2' SECOND) WHERE points >= 5 GROUP BY window_start, window_end, name;
INSERT INTO results SELECT 'dropped', CAST(ROW(id, amount, `$reason`, `$partition`, `$offset`) AS STRING) FROM `clicks$dropped`;
INSERT INTO results SELECT 'top of changes', CAST(ROW(points, total, place) AS STRING)
  FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY total, points) AS place
    FROM (SELECT points, SUM(amount) AS total FROM clicks GROUP BY points))
  WHERE place <= 3;
INSERT INTO results SELECT 'join of changes', CAST(ROW(a.id, b.total) AS STRING)
  FROM clicks a JOIN (SELECT points, SUM(amount) AS total FROM clicks GROUP BY points) b ON a.id = b.points;
END;
