CREATE TABLE t (id INT, k STRING, n INT, computed AS JSON_ARRAY(n))
WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE VIEW built AS SELECT k, computed, JSON_OBJECT('id' VALUE id) AS o FROM t;

WITH passed AS (SELECT * FROM built WHERE k <> 'c'),
  wrapped AS (SELECT k, o, JSON_OBJECT('o' VALUE o, 'c' VALUE computed) AS w, JSON_STRING(o) AS s FROM passed)
SELECT k, JSON_ARRAYAGG(w) AS all_wrapped, MAX(JSON_ARRAY(o, s, k)) AS mixed FROM wrapped GROUP BY k;
