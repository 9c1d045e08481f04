"""`frazil audit` compares a table with its topic."""

import pytest

from harness.records import findings
from harness.runner import STREAMING

FIELDS = {"id": "bigint", "v": "int", "tags": "map<string, int>"}


def rows(start, end, v=0):
    return [{"id": number, "v": v, "tags": {"n": number}} for number in range(start, end)]


@pytest.mark.parametrize("key", [None, "id"], ids=["append", "upsert"])
def test_it_agrees_and_then_notices_what_spark_does(frazil, kafka, table, key):
    topic = kafka.topic(partitions=2)
    topic.produce(rows(0, 100) + rows(0, 10, v=1), key="id")
    job = frazil.job(topic.source(FIELDS), table.sink(key))
    frazil.run(job)
    topic.produce([*rows(100, 110), "not json"])  # not landed yet, so no fault
    versions, offsets = table.metadata_files(), topic.group_offsets()

    report = frazil("audit", "-c", job).stdout
    assert ": matches" in report and findings(report) == {0: [55, 0, 0, 0, 0], 1: [55, 0, 0, 0, 0]}
    assert (table.metadata_files(), topic.group_offsets()) == (versions, offsets)

    table.spark_sql("DELETE FROM {table} WHERE id = 40")
    table.spark_sql("INSERT INTO {table} SELECT * FROM {table} WHERE id = 41")
    table.spark_sql("UPDATE {table} SET tags = map('n', 0) WHERE id = 43")
    report = frazil("audit", "-c", job, status=1).stdout
    # With no key, a changed row is one that is missing and one that nothing explains.
    assert findings(report) == {0: [55, 1, 0, 0, 0], 1: [55, 0, 1, 1, 0] if key else [55, 1, 1, 0, 0]}
    assert "at offsets 20\n" in report and "at offsets 20, 21" in report
    assert ("1 row that no record explains" in report) == (key is None)


def test_it_begins_where_the_job_did_and_says_what_retention_took(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(rows(0, 10))
    job = frazil.job(topic.source(FIELDS) | {"start_mode": "latest"}, table.sink())
    frazil.run(job)
    topic.produce(rows(10, 30))
    frazil.run(job)
    assert findings(frazil("audit", "-c", job).stdout) == {0: [20, 0, 0, 0, 0]}

    topic.delete_records(before=15)
    report = frazil("audit", "-c", job).stdout
    assert findings(report) == {0: [15, 0, 0, 0, 5]} and "5 rows that no record explains" in report


def test_it_does_not_fence_a_running_jobs_kafka_sink(frazil, kafka, table):
    topic, copy = kafka.topic(), kafka.topic()
    relay = {
        "plugin_name": "Kafka",
        "bootstrap.servers": kafka.address,
        "topic": copy.name,
        "semantics": "EXACTLY_ONCE",
    }
    sinks = [sink | {"plugin_input": "rows"} for sink in (table.sink(), relay)]
    file = frazil.job(topic.source(FIELDS) | {"plugin_output": "rows"}, sinks, STREAMING)
    job = frazil.start(file)
    topic.produce(rows(0, 5))
    job.wait_for(lambda: table.count() == 5)

    frazil("audit", "-c", file)
    topic.produce(rows(5, 10))
    job.wait_for(lambda: table.count() == 10)
    job.stop()
    assert len(copy.consume()) == 10


def test_it_refuses_a_table_without_its_positions(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(rows(0, 5))
    frazil.run(frazil.job(topic.source(FIELDS), table.sink()))
    stranger = frazil.job(topic.source(FIELDS) | {"consumer.group": "other"}, table.sink())
    for job in (stranger, frazil.job(topic.source(FIELDS), table.sibling().sink())):
        assert "no positions" in frazil("audit", "-c", job, status=1).stderr


def test_rows_from_before_a_reset_are_excused(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(rows(0, 10))
    job = frazil.job(topic.source(FIELDS), table.sink())
    frazil.run(job)
    topic.produce(rows(10, 20))
    topic.delete_records(before=15)
    frazil.run(job, "--reset")
    assert findings(frazil("audit", "-c", job).stdout) == {0: [5, 0, 0, 0, 0]}


def test_a_winner_out_of_reach_is_no_fault(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(rows(0, 1, v=5) + rows(0, 1, v=1))
    job = frazil.job(topic.source(FIELDS), table.sink("id") | {"iceberg.table.ordering-column": "v"})
    frazil.run(job)
    topic.delete_records(before=1)
    assert findings(frazil("audit", "-c", job).stdout) == {0: [1, 0, 0, 0, 1]}


def test_a_delete_may_outrank_a_later_row(frazil, kafka, table):
    topic, new, old = kafka.topic(), {"id": 1, "v": 10}, {"id": 1, "v": 5}
    topic.produce([{"op": "c", "after": new}, {"op": "d", "before": new}, {"op": "c", "after": old}])
    source = topic.source({"id": "bigint", "v": "int"}) | {"format": "debezium_json"}
    job = frazil.job(source, table.sink("id") | {"iceberg.table.ordering-column": "v"})
    frazil.run(job)
    assert table.rows() == [] and ": matches" in frazil("audit", "-c", job).stdout


def test_a_deleted_topic_is_out_of_reach(frazil, kafka, table):
    kept = kafka.topic()
    gone = kafka.topic(name=kept.name + "x")
    kept.produce(rows(0, 5))
    gone.produce(rows(5, 10))
    job = frazil.job(kept.source(FIELDS) | {"topic": kept.name + ".*", "pattern": True}, table.sink())
    frazil.run(job)
    gone.delete()
    assert "5 rows that no record explains" in frazil("audit", "-c", job).stdout


def test_it_hides_shaded_values(frazil, kafka, table):
    source = kafka.topic().source(FIELDS) | {"topic": "c3dvcmRmaXNo"}
    job = frazil.job(source, table.sink(), {"shade.identifier": "base64", "shade.options": ["topic"]})
    error = frazil("audit", "-c", job, status=1).stderr
    assert "***" in error and "swordfish" not in error
