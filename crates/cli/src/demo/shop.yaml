kind: connection
metadata: {name: tills, description: Baskets from the embedded broker}
spec:
  connector: kafka
  type: source
  stream_name: baskets
  properties: {bootstrap.servers: BROKERS, topic: baskets, value.format: json, parse-error-policy: DLQ}
  schema_v2:
    fields:
      - {name: basketId, type: BIGINT}
      - {name: storeName, type: STRING}
      - {name: products, type: "ARRAY<ROW(productName STRING, quantity INT, unitPrice DECIMAL(8, 2), category STRING)>"}
      - {name: soldAt, type: TIMESTAMP_LTZ(3)}
  execution: {active: true}
---
kind: connection
metadata: {name: lake-baskets, description: Every basket}
spec:
  connector: iceberg
  type: sink
  stream_name: baskets
  properties:
    {catalog-type: hadoop, warehouse: WAREHOUSE, catalog-database: shop, catalog-table: baskets, checkpoint.interval: 3000}
  execution: {active: true}
---
kind: pipeline
metadata: {name: one-row-per-product}
spec:
  sql: >-
    INSERT INTO sales SELECT basketId, storeName, soldAt, p.productName, p.category, p.quantity, p.unitPrice
    FROM baskets CROSS JOIN UNNEST(products) AS t(p)
  execution: {active: true}
---
kind: connection
metadata: {name: lake-sales, description: Every product sold}
spec:
  connector: iceberg
  type: sink
  stream_name: sales
  properties:
    {catalog-type: hadoop, warehouse: WAREHOUSE, catalog-database: shop, catalog-table: sales, checkpoint.interval: 3000}
  execution: {active: true}
---
kind: chart
metadata: {name: baskets-over-time, description: Baskets a minute}
spec:
  type: line
  sql: SELECT date_trunc('minute', soldAt) AS sold, count(*) AS baskets FROM shop.baskets GROUP BY 1 ORDER BY 1
---
kind: chart
metadata: {name: products-over-time, description: Products a minute}
spec:
  type: line
  sql: SELECT date_trunc('minute', soldAt) AS sold, count(*) AS products FROM shop.sales GROUP BY 1 ORDER BY 1
---
kind: chart
metadata: {name: units-by-category, description: Units by category}
spec:
  type: bar
  sql: SELECT category, sum(quantity) AS units FROM shop.sales GROUP BY 1 ORDER BY 2 DESC
