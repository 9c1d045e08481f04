"""SQL scripts as jobs, and querying a job's tables."""

import itertools
from decimal import Decimal

from harness import CHECKOUT
from harness.sql import BATCH, BOUNDED, hadoop_catalog, kafka_table, query
from harness.tables import Table
from labkit import readers


def test_the_shipped_script_and_its_tables(frazil, kafka, tmp_path):
    topic, table = kafka.topic(), Table(tmp_path, "orders", "lakehouse")
    topic.produce({"id": 1, "customer_id": 2, "total_amount": total, "event_date": "2026-06-12"} for total in (1, 2.5))
    script = CHECKOUT / "config/kafka-to-iceberg.sql"
    places = f"brokers={kafka.address},topic={topic.name},warehouse={tmp_path.as_uri()}"
    assert "transform" not in frazil("check", "-c", script, "-i", places).stdout
    assert not table.exists()
    job = frazil.start(script, "-i", places)
    job.wait_for(lambda: table.count() == 1)
    assert "WARN" not in job.stop().stderr
    assert table.column("total_amount") == [Decimal("2.50")]

    counts = "SELECT COUNT(*) AS n FROM lake.lakehouse.orders;" + BATCH + "SELECT COUNT(*) AS n FROM incoming_orders"
    assert query(frazil, counts, "-c", script, "--variable", places) == [{"n": 1}, {"n": 2}]
    conf = CHECKOUT / "config/kafka-to-iceberg.conf"
    counts = f"SELECT COUNT(*) FROM seatunnel_demo.lakehouse.orders; {BATCH} SELECT COUNT(*) FROM orders_kafka"
    assert [[*row.values()] for row in query(frazil, counts, "-c", conf, "--variable", places)] == [[1], [2]]


def test_a_statement_set_is_exactly_once_under_sigkill(frazil, kafka, table):
    topic, other = kafka.topic(partitions=2), table.sibling()
    script = frazil.write(
        "job.sql",
        f"""SET 'execution.checkpointing.interval' = '50 ms';
        {kafka_table("events", "id BIGINT", topic)} {hadoop_catalog(table.warehouse)}
        CREATE TABLE ice.lake.{table.name} (id BIGINT);
        CREATE TABLE ice.lake.{other.name} (id BIGINT);
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO ice.lake.{table.name} SELECT * FROM events;
          INSERT INTO ice.lake.{other.name} SELECT id FROM events WHERE MOD(id, 2) = 0;
          INSERT INTO ice.lake.{other.name} SELECT -id FROM events WHERE MOD(id, 2) = 1;
        END;""",
    )
    steps = frazil("check", "-c", script).stdout
    assert (steps.count("source "), steps.count("sink ")) == (1, 2)

    def feed_and_look():
        topic.produce({"id": next(numbers)} for _ in range(6))
        return table.metadata_files()

    numbers = itertools.count()
    frazil.kill_at_seeded_moments(script, feed_and_look, times=4, seed=6)
    feed_and_look()
    sent = next(numbers)
    job = frazil.start(script)
    job.wait_for(lambda: table.count() >= sent and other.count() >= sent)
    job.stop()
    assert table.column() == list(range(sent))
    assert other.column() == sorted(-n if n % 2 else n for n in range(sent))


def test_a_bounded_script_resumes_but_an_insert_in_the_shell_does_not(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([{"id": 1}])
    tables = kafka_table("events", "id INT", topic, BOUNDED) + hadoop_catalog(table.warehouse)
    query(frazil, f"{tables} CREATE DATABASE ice.lake; CREATE TABLE ice.lake.{table.name} (id BIGINT)")
    script = frazil.write("job.sql", f"{tables} INSERT INTO ice.lake.{table.name} SELECT * FROM events")
    frazil.run(script)
    topic.produce([{"id": 2}])
    frazil.run(script)
    assert table.column() == [1, 2]
    frazil("sql", "-f", script)
    assert table.column() == [1, 1, 2, 2]


def test_the_queries_of_duckdb_and_athena_over_baskets(frazil, kafka, tmp_path):
    topic, table = kafka.topic(), Table(tmp_path / "warehouse", "rmoff_basket02", "rmoff")
    products = [{"productName": name, "quantity": 2, "unitPrice": 1.5, "category": "Ice"} for name in ("axe", "pick")]
    basket = {"basketId": "b", "customerName": "c", "storeName": "s", "timestamp": "2024-06-05T11:21:56.736+0000"}
    topic.produce([basket | {"products": products}])
    product = "{productName = string, quantity = int, unitPrice = float, category = string}"
    job = frazil.job(topic.source(dict.fromkeys(basket, "string") | {"products": f"array<{product}>"}), table.sink())
    frazil.run(job)

    scan = f"iceberg_scan('{readers.newest_metadata(table.path)}', skip_schema_inference=True)"
    count, sample, *sold = query(
        frazil,
        f"""SELECT COUNT(*) FROM {scan};
        SELECT * FROM {scan} LIMIT 1;
        SELECT basketid, customername, storename, "timestamp"  AS basket_ts,
          cast(from_iso8601_timestamp("timestamp") as date) as basket_date,
          cast(from_iso8601_timestamp("timestamp") as time) as basket_time,
          p.productName, p.quantity, p.unitPrice, p.category
        FROM "rmoff"."rmoff_basket02" CROSS JOIN UNNEST(products) AS t(p);""",
        "-c",
        job,
    )
    assert [*count.values()] == [1] and sample == basket | {"products": products}
    assert [[*row.values()] for row in sold] == [
        [*basket.values(), "2024-06-05", "11:21:56.736", *product.values()] for product in products
    ]
