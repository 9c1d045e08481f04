"""`frazil init` prints a job that runs as it is."""

from datetime import UTC, datetime

from harness.tables import Table


def land(frazil, topic, rows: int) -> Table:
    """Run the printed job until the table has this many rows."""
    text = frazil("init", "--bootstrap-servers", topic.kafka.address, "--topic", topic.name).stdout
    job = frazil.start(frazil.write("job.conf", text.replace("interval = 10000", "interval = 200")))
    table = Table(frazil.folder / "warehouse", topic.name, "lakehouse")
    job.wait_for(lambda: table.count() == rows)
    job.stop()
    return table


def test_nested_json_with_odd_names_and_a_bad_record(frazil, kafka):
    topic = kafka.topic(partitions=3)
    row = {"at": "2026-03-01T10:00:00Z", "items": [{"sku": "a", "tags": ["x"]}], 'odd "name"\n${x}': 1.5, "a.b": True}
    topic.produce([row | {"id": n} for n in range(5)] + ["{broken"])
    table = land(frazil, topic, 5)
    assert table.rows()[4] == row | {"id": 4, "at": datetime(2026, 3, 1, 10, tzinfo=UTC)}
    assert table.sibling(f"{topic.name}_dead_letters").column("value") == [b"{broken"]


def test_debezium_events_become_an_upsert(frazil, kafka):
    topic = kafka.topic()
    a, b, c = {"id": 1, "name": "a"}, {"id": 1, "name": "b"}, {"id": 2, "name": "c"}
    for op, before, after in [("c", None, a), ("u", a, b), ("c", None, c), ("d", c, None)]:
        topic.produce([{"before": before, "after": after, "op": op}], message_key={"id": (after or before)["id"]})
    topic.produce([None], message_key={"id": 2})
    assert land(frazil, topic, 1).rows() == [b]


def test_a_job_needs_no_schema(frazil, kafka, table):
    topic = kafka.topic()
    sink = table.sink() | {"iceberg.table.schema-evolution-enabled": True}
    job = frazil.job(topic.source() | {"infer_schema": True}, sink)
    for row in ({"id": 1}, {"id": 2, "name": "b"}):
        topic.produce([row])
        frazil.run(job)
    assert table.rows() == [{"id": 1, "name": None}, {"id": 2, "name": "b"}]


def test_an_empty_topic_gets_a_job_that_infers_and_a_missing_one_a_suggestion(frazil, kafka):
    topic = kafka.topic()
    arguments = ["init", "--bootstrap-servers", kafka.address, "--topic"]
    job = frazil.write("job.conf", frazil(*arguments, topic.name).stdout.replace('"STREAMING"', '"BATCH"'))
    topic.produce([{"id": 7}])
    frazil.run(job)
    assert Table(frazil.folder / "warehouse", topic.name, "lakehouse").rows() == [{"id": 7}]
    assert f"did you mean `{topic.name}`" in frazil(*arguments, topic.name + "x", status=1).stderr
