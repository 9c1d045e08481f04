-- Upserts the orders of a Kafka topic into an Iceberg table on local disk, until it is stopped.
--
--   bin/frazil run -c config/kafka-to-iceberg.sql -i brokers=localhost:9092
--   bin/frazil sql -c config/kafka-to-iceberg.sql -e 'SELECT COUNT(*) FROM lake.lakehouse.orders'

SET 'pipeline.name' = 'orders-to-lake';
SET 'execution.checkpointing.interval' = '5 s';

CREATE TABLE incoming_orders (
  id           BIGINT,
  customer_id  BIGINT,
  total_amount DECIMAL(16, 2),
  event_date   STRING
) WITH (
  'connector' = 'kafka',
  'topic' = '${topic:orders}',
  'properties.bootstrap.servers' = '${brokers:localhost:9092}',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'json'
);

CREATE CATALOG lake WITH (
  'type' = 'iceberg',
  'catalog-type' = 'hadoop',
  'warehouse' = '${warehouse:file:///tmp/frazil/warehouse}'
);

CREATE TABLE IF NOT EXISTS lake.lakehouse.orders (
  id           BIGINT,
  customer_id  BIGINT,
  total_amount DECIMAL(16, 2),
  event_date   STRING,
  PRIMARY KEY (id) NOT ENFORCED
) PARTITIONED BY (event_date) WITH (
  'write.upsert.enabled' = 'true'
);

INSERT INTO lake.lakehouse.orders SELECT * FROM incoming_orders;
