"""Upserts and deletes by key."""

import pytest

from harness.runner import STREAMING

FIELDS = {"id": "bigint", "value": "string"}
CHANGELOG = {"format": "debezium_json", "debezium_record_include_schema": False}
QUICK_READERS = ["pyiceberg", "duckdb"]


def put(id, value, op="c"):
    return {"op": op, "before": None, "after": {"id": id, "value": value}}


def delete(id):
    return {"op": "d", "before": {"id": id}, "after": None}


def test_a_key_moves_between_partitions_and_a_key_only_delete_finds_it(frazil, kafka, table):
    topic = kafka.topic()
    job = frazil.job(topic.source(FIELDS) | CHANGELOG, table.sink(upsert="id", partition="value"))

    for change, left in [(put(1, "eu"), ["eu"]), (put(1, "us"), ["us"]), (delete(1), [])]:
        topic.produce([change])
        frazil.run(job)
        table.assert_rows({"id": 1, "value": value} for value in left)
        assert [row["value"] for row in frazil.read(table.source())] == left


def test_changes_within_one_batch_apply_in_order(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([put(1, "a"), put(2, "b"), put(1, "c"), delete(2), put(3, "d"), put(2, "e")])
    frazil.run(frazil.job(topic.source(FIELDS) | CHANGELOG, table.sink(upsert="id")))

    table.assert_rows([{"id": 1, "value": "c"}, {"id": 2, "value": "e"}, {"id": 3, "value": "d"}])


def test_an_update_without_its_old_row_and_a_tombstone(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([put(1, "a"), put(1, "b", op="u"), delete(1), None, put(2, "c")])
    frazil.run(frazil.job(topic.source(FIELDS) | CHANGELOG, table.sink(upsert="id")))

    table.assert_rows([{"id": 2, "value": "c"}], by=QUICK_READERS)


def test_a_key_of_several_columns(frazil, kafka, table):
    topic = kafka.topic()
    keys = [("a", "bc"), ("ab", "c"), ("", "abc")]
    job = frazil.job(topic.source({"id": "int", "x": "string", "y": "string"}), table.sink(upsert="x,y"))
    for first in (0, 3):
        topic.produce({"id": first + n, "x": x, "y": y} for n, (x, y) in enumerate(keys))
        frazil.run(job)

    assert table.column() == [3, 4, 5]


def test_a_null_key_is_a_bad_record(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([{"id": 1, "value": "a"}, {"value": "keyless"}, {"id": 2, "value": "b"}])

    log = frazil.fails(frazil.job(topic.source(FIELDS), table.sink(upsert="id")))
    assert topic.name in log and "offset 1" in log and "`id`" in log
    frazil.run(frazil.job(topic.source(FIELDS) | {"format_error_handle_way": "skip"}, table.sink(upsert="id")))
    assert table.column("value") == ["a", "b"]


@pytest.mark.parametrize("restarts", [False, True])
def test_the_greater_ordering_value_wins_across_partitions(frazil, kafka, table, restarts):
    topic = kafka.topic(partitions=3)
    sink = table.sink(upsert="id") | {"iceberg.table.ordering-column": "version"}
    job = frazil.job(topic.source({"id": "bigint", "version": "int"}), sink)
    for partition, versions in enumerate([(5, 1, 2), (1, 5, 1), (2, 2, 5)]):
        topic.produce(({"id": id, "version": version} for id, version in enumerate(versions)), partition=partition)
        if restarts:
            frazil.run(job)

    assert "WARN" not in frazil.run(job).stderr
    table.assert_rows(({"id": id, "version": 5} for id in range(3)), by=QUICK_READERS)


def test_a_key_on_several_partitions_without_an_ordering_column_warns_once(frazil, kafka, table):
    topic = kafka.topic(partitions=3)
    topic.produce({"id": n % 10, "value": "a"} for n in range(300))

    assert frazil.run(frazil.job(topic.source(FIELDS), table.sink(upsert="id"))).stderr.count("ordering-column") == 1
    assert table.column() == list(range(10))


def test_upserts_follow_rows_that_spark_moves_and_adds_meanwhile(frazil, kafka, table):
    topic = kafka.topic()
    job = frazil.start(frazil.job(topic.source(FIELDS), table.sink(upsert="id"), STREAMING))
    topic.produce({"id": n, "value": "old"} for n in range(10))
    job.wait_for(lambda: table.count() == 10)
    table.spark_sql("INSERT INTO {table} VALUES (10, 'old')")
    name = f"{table.namespace}.{table.name}"
    table.spark_sql(f"CALL {{catalog}}.system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))")
    topic.produce({"id": n, "value": "new"} for n in range(5, 11))

    job.wait_for(lambda: topic.group_offsets() == {0: 16})
    job.stop()
    table.assert_rows({"id": n, "value": "old" if n < 5 else "new"} for n in range(11))


def test_a_null_key_that_spark_wrote_is_left_alone(frazil, kafka, table):
    table.spark_sql("CREATE TABLE {table} (id bigint, value string) USING iceberg")
    table.spark_sql("INSERT INTO {table} VALUES (1, 'old'), (NULL, 'keyless')")
    topic = kafka.topic()
    topic.produce([{"id": 1, "value": "new"}])
    frazil.run(frazil.job(topic.source(FIELDS), table.sink(upsert="id")))
    assert table.spark_sql("SELECT value FROM {table} ORDER BY value") == [{"value": "keyless"}, {"value": "new"}]
