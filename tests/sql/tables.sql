-- The tables of every file in this folder. ${data} is the folder data/.
SET 'execution.runtime-mode' = 'batch';
SET 'table.local-time-zone' = 'UTC';

CREATE TABLE orders (
  id BIGINT, customer STRING, qty INT, price DECIMAL(10, 2), weight DOUBLE, paid BOOLEAN, born DATE, placed TIMESTAMP(3),
  tags ARRAY<STRING>, attrs MAP<STRING, STRING>, ship ROW<city STRING, zip INT>, items ARRAY<ROW<sku STRING, n INT>>,
  doc STRING
) WITH ('connector' = 'filesystem', 'path' = '${data}/orders.json', 'format' = 'json');

CREATE TABLE cities (city STRING, country STRING)
WITH ('connector' = 'filesystem', 'path' = '${data}/cities.json', 'format' = 'json');
