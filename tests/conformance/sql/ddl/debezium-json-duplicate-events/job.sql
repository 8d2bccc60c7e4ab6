SET 'table.exec.source.cdc-events-duplicate' = 'true';

CREATE TABLE s (id INT, n INT, PRIMARY KEY (id) NOT ENFORCED) WITH ('connector' = 'filesystem', 'path' = 's.jsonl', 'format' = 'debezium-json');
SELECT SUM(n) AS n FROM s;
