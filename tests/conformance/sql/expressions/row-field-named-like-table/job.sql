SET 'execution.runtime-mode' = 'batch';

CREATE TABLE orders (
  id INT,
  buyer STRING,
  city STRING,
  quantity INT,
  price DECIMAL(8, 2),
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.csv', 'format' = 'csv', 'csv.null-literal' = 'null');

CREATE VIEW sales AS SELECT id, CAST(ROW(buyer) AS ROW<name STRING>) AS customer FROM orders;
CREATE VIEW customer AS SELECT * FROM (VALUES ('bob')) t (name);

SELECT s.id, s.customer.* FROM sales s, customer WHERE customer.name = s.customer.name;
