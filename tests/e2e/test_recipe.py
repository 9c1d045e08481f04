"""The two ways in: SeaTunnel's Kafka-to-Iceberg recipe, and the demo."""

import re
from decimal import Decimal
from pathlib import Path

from harness import unique
from harness.kafka import Topic
from harness.tables import Table
from labkit.services import kafka_tool

TWO_PLUGINS = b"--seatunnel-connectors--\nconnector-kafka\nconnector-iceberg\n--end--\n"
ORDERS = """\
{"id":1001,"customer_id":2001,"total_amount":19.99,"event_date":"2026-06-12"}
{"id":1002,"customer_id":2002,"total_amount":29.99,"event_date":"2026-06-12"}
"""


def test_the_recipe_step_by_step(frazil, kafka, checkout, tmp_path):
    checkout.write("config/plugin_config", TWO_PLUGINS)
    listing = checkout.shell(
        """cd "${SEATUNNEL_HOME}"
        sh bin/install-plugin.sh
        ls connectors | rg 'connector-(kafka|iceberg)'"""
    ).wait()
    assert {"connector-iceberg.so", "connector-kafka.so"} <= set(listing.stdout.split())
    assert checkout.installed() == ["connector-iceberg", "connector-kafka"]
    builds = checkout.cargo_calls()

    table = Table(tmp_path / "warehouse-demo", "orders", "lakehouse")
    table.warehouse.mkdir()

    topic = kafka.adopt(Topic(kafka, unique("orders"), 1, {}))
    where = ["--topic", topic.name, "--bootstrap-server", kafka.address]
    shape = ["--partitions", "1", "--replication-factor", "1"]
    frazil.spawn(
        kafka_tool("org.apache.kafka.tools.TopicCommand", "--create", "--if-not-exists", *where, *shape)
    ).wait()
    frazil.spawn(kafka_tool("org.apache.kafka.tools.ConsoleProducer", *where), stdin=ORDERS).wait()

    # The file as the recipe has it, but for the three names that a shared machine cannot offer.
    places = {"brokers": kafka.address, "topic": topic.name, "warehouse": table.warehouse.as_uri()}
    shipped = (checkout.root / "config/kafka-to-iceberg.conf").read_text()
    checkout.write("config/kafka-to-iceberg.conf", re.sub(r"\$\{(\w+):.*}", lambda v: places[v[1]], shipped).encode())
    job = checkout.shell(
        """cd "${SEATUNNEL_HOME}"
        exec ./bin/seatunnel.sh --config ./config/kafka-to-iceberg.conf -m local"""
    )
    job.wait_for(lambda: table.count() == 2)

    assert sorted(entry.name for entry in table.path.iterdir()) == ["data", "metadata"]
    assert table.spark_sql("SELECT COUNT(*) AS n FROM {table}") == [{"n": 2}]
    assert table.column("total_amount") == [Decimal("19.99"), Decimal("29.99")]
    assert "WARN" not in job.stop().stderr
    assert checkout.cargo_calls() == builds


def test_the_shipped_job_takes_its_addresses_as_variables(frazil, kafka, checkout, tmp_path):
    topic, table = kafka.topic(), Table(tmp_path, "orders", "lakehouse")
    topic.produce(ORDERS.splitlines())
    variables = ["-i", f"brokers={kafka.address},topic={topic.name}", "-i", f"warehouse={tmp_path.as_uri()}"]
    job = frazil.start(checkout.root / "config/kafka-to-iceberg.conf", *variables)

    job.wait_for(lambda: table.count() == 2)
    job.stop()


def test_the_demo_installs_three_plugins_and_prints_each_order_once(checkout):
    checkout.write("config/plugin_config", TWO_PLUGINS)
    demo = checkout.start("frazil", "demo").wait()

    header, *rows = [line.replace("|", " ").split() for line in demo.stdout.splitlines() if line.startswith("|")]
    assert header == ["id", "customer_id", "total_amount", "status", "event_date"]
    assert sorted(row[0] for row in rows) == [str(id) for id in range(1001, 1009)]
    assert ["1001", "2001", "19.99", "shipped", "2026-06-13"] in rows
    assert ["1002", "2002", "24.99", "paid", "2026-06-12"] in rows
    assert "WARN" not in demo.stderr
    assert not Path(re.search(r"/\S+/frazil-demo-\w+", demo.stderr)[0]).exists()
    assert checkout.cargo_calls() == [
        "build --profile release -p frazil -p connector-console -p connector-iceberg -p connector-kafka"
    ]
