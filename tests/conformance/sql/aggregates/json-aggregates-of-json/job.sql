CREATE TABLE t (id INT, k STRING, n INT)
WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT k,
  JSON_ARRAYAGG(JSON_OBJECT('k' VALUE k, 'n' VALUE JSON_ARRAY(n))) AS objects,
  JSON_OBJECTAGG(k || CAST(id AS STRING) VALUE JSON_ARRAY(k, n)) AS arrays,
  JSON_ARRAYAGG(JSON_STRING(JSON_ARRAY(n))) AS texts,
  JSON_OBJECT('ids' VALUE JSON_ARRAYAGG(id)) AS outer_object
FROM t GROUP BY k;
