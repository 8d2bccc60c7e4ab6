-- Follows a table of orders, and keeps each customer's total in another table.
CREATE TABLE orders (id INT, customer STRING, amount DECIMAL(10, 2), PRIMARY KEY (id) NOT ENFORCED)
WITH (
  'connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '${PGPORT}', 'username' = '${PGUSER}', 'password' = '${PGPASSWORD}',
  'database-name' = 'postgres', 'schema-name' = 'public', 'table-name' = 'orders', 'slot.name' = 'totals'
);

CREATE TABLE totals (customer STRING, orders BIGINT, amount DECIMAL(12, 2), PRIMARY KEY (customer) NOT ENFORCED)
WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://127.0.0.1:${PGPORT}/postgres', 'username' = '${PGUSER}', 'password' = '${PGPASSWORD}',
  'table-name' = 'totals'
);

INSERT INTO totals SELECT customer, COUNT(*), SUM(amount) FROM orders GROUP BY customer;
