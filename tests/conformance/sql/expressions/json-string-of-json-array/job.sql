CREATE TABLE t (id INT, k STRING, n INT)
WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

SELECT id, JSON_STRING(JSON_ARRAY(k, n)) AS a, JSON_STRING(JSON_OBJECT('k' VALUE k)) AS o,
  JSON_ARRAY(JSON_STRING(JSON_ARRAY(n))) AS in_array, JSON_OBJECT('a' VALUE JSON_STRING(JSON_ARRAY(n))) AS in_object
FROM t;
