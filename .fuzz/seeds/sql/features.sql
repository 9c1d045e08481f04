SET 'execution.checkpointing.interval' = '10 s';
CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 'file:///lake');
CREATE DATABASE IF NOT EXISTS d; USE d;
CREATE TEMPORARY TABLE a (
  id BIGINT NOT NULL COMMENT 'key', r ROW<x INT, y ARRAY<STRING>>, twice AS id * 2,
  at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL, WATERMARK FOR at AS at - INTERVAL '5' SECOND,
  PRIMARY KEY (id) NOT ENFORCED
) WITH ('connector' = 'upsert-kafka', 'topic' = '${topic}', 'properties.bootstrap.servers' = 'localhost:9092',
  'key.format' = 'raw', 'value.format' = 'avro', 'value.fields-include' = 'EXCEPT_KEY');
CREATE TABLE b WITH ('connector' = 'print') LIKE a (EXCLUDING ALL);
CREATE TABLE g (n INT, s STRING) WITH ('connector' = 'datagen', 'number-of-rows' = '3', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '3');
CREATE TABLE f (n INT, s STRING) PARTITIONED BY (s) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv', 'csv.field-delimiter' = '\u0009');
CREATE VIEW v (k) AS WITH w AS (SELECT id FROM a /*+ OPTIONS('properties.group.id' = 'g') */) SELECT * FROM w;
CREATE TABLE c WITH ('connector' = 'blackhole') AS SELECT n, s FROM g;
EXECUTE STATEMENT SET BEGIN
  INSERT INTO b (id) SELECT k FROM v, UNNEST(ARRAY[1]) AS u(e) UNION ALL SELECT t.id FROM a AS t JOIN g ON true;
  INSERT INTO f PARTITION (s = 'x') VALUES (1), (-2), (CAST(NULL AS INT));
END;
