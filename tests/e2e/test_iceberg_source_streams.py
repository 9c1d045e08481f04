"""A table as a stream: where it starts, what each kind of snapshot gives, and how it resumes."""

import json
import random
import re
import shutil
import signal
import time

import pytest
from confluent_kafka import TopicPartition

from harness.kafka import Topic
from harness.runner import CONSOLE, STREAMING
from harness.tables import spark
from labkit.java_tables import JavaTable

SCAN_FIRST = {"stream_scan_strategy": "TABLE_SCAN_THEN_INCREMENTAL"}
FROM_EARLIEST = {"stream_scan_strategy": "FROM_EARLIEST_SNAPSHOT"}


def stream(table):
    return table.source() | {"increment.scan-interval": 20}


def land(frazil, table, rows, upsert=None, sink=None):
    """Commit one snapshot, sooner than Spark would."""
    fields = {name: "bigint" if isinstance(value, int) else "string" for name, value in rows[0].items()}
    file = frazil.write("rows.json", "".join(json.dumps(row) + "\n" for row in rows))
    source = {"plugin_name": "LocalFile", "path": str(file), "file_format_type": "json", "schema": {"fields": fields}}
    frazil.run(frazil.job(source, table.sink(upsert) | (sink or {})))


def expire_all_but_the_last(table):
    JavaTable(spark(), table.path).table.expireSnapshots().expireOlderThan(2**62).retainLast(1).commit()
    assert len(table.snapshots()) == 1


def changes(rows):
    return [(row.get("_row_kind", "+I"), row["id"], row["v"]) for row in rows]


def read_up_to(frazil, source, snapshot):
    job = frazil.job(source | {"end_snapshot_id": snapshot["snapshot-id"]}, CONSOLE, STREAMING)
    return frazil.run(job, "--reset").rows


def test_each_strategy_starts_where_it_says(frazil, table):
    for n in range(3):
        land(frazil, table, [{"id": n}])
    second = table.snapshots()[1]
    starts = [
        ({}, [2]),
        ({"stream_scan_strategy": "FROM_LATEST_SNAPSHOT_EXCLUSIVE"}, []),
        (FROM_EARLIEST, [0, 1, 2]),
        (SCAN_FIRST, [0, 1, 2]),
        ({"stream_scan_strategy": "FROM_SNAPSHOT_ID", "start_snapshot_id": second["snapshot-id"]}, [1, 2]),
        (
            {"stream_scan_strategy": "FROM_SNAPSHOT_TIMESTAMP", "start_snapshot_timestamp": second["timestamp-ms"]},
            [1, 2],
        ),
        ({"start_snapshot_timestamp": second["timestamp-ms"] + 1}, [2]),
    ]
    jobs = [
        frazil.start(frazil.job(stream(table) | options, CONSOLE, STREAMING | {"job.name": f"job{index}"}))
        for index, (options, _) in enumerate(starts)
    ]
    for job in jobs:
        job.wait_for_log("starts at")

    land(frazil, table, [{"id": 3}])

    for job, (options, first) in zip(jobs, starts, strict=True):
        job.wait_for(lambda job=job: {"id": 3} in job.rows)
        assert [row["id"] for row in job.stop().rows] == [*first, 3], options


@pytest.mark.parametrize(("mode", "version"), [("copy-on-write", 2), ("merge-on-read", 2), ("merge-on-read", 3)])
def test_sparks_changes_come_out_as_changes(frazil, table, mode, version):
    modes = ", ".join(f"'write.{verb}.mode' = '{mode}'" for verb in ("delete", "update", "merge"))
    properties = f"TBLPROPERTIES ('format-version' = '{version}', {modes})"
    table.spark_sql(f"CREATE TABLE {{table}} (id int NOT NULL, v string) USING iceberg {properties}")
    table.spark_sql("ALTER TABLE {table} SET IDENTIFIER FIELDS id")
    table.spark_sql("INSERT INTO {table} SELECT id, 'a' FROM range(0, 5, 1, 1)")
    table.spark_sql("UPDATE {table} SET v = 'b' WHERE id = 1")
    table.spark_sql("""MERGE INTO {table} t
        USING (SELECT * FROM VALUES (0, NULL), (2, 'c'), (7, 'c') AS v(id, v)) s ON t.id = s.id
        WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    merged = table.snapshots()[-1]
    table.spark_sql(
        f"CALL {{catalog}}.system.rewrite_data_files('lake.{table.name}', options => map('rewrite-all', 'true'))"
    )
    JavaTable(spark(), table.path).delete_equal([{"id": 0}, {"id": 3}])
    table.spark_sql("TRUNCATE TABLE {table}")

    found = changes(read_up_to(frazil, stream(table) | FROM_EARLIEST, table.snapshots()[-1]))

    assert "replace" in [snapshot["summary"]["operation"] for snapshot in table.snapshots()]
    assert found[:8] == [*[("+I", n, "a") for n in range(5)], ("-U", 1, "a"), ("+U", 1, "b"), ("-D", 0, "a")]
    update, insert = [("-U", 2, "a"), ("+U", 2, "c")], [("+I", 7, "c")]
    assert found[8:11] in (update + insert, insert + update)
    assert found[11] == ("-D", 3, "a")
    assert sorted(found[12:]) == [("-D", 1, "b"), ("-D", 2, "c"), ("-D", 4, "a"), ("-D", 7, "c")]

    # To a filter, a row that is updated out of sight is deleted.
    filtered = stream(table) | FROM_EARLIEST | {"query": "select * from t where v = 'a' and id in (1, 4)"}
    assert changes(read_up_to(frazil, filtered, merged)) == [("+I", 1, "a"), ("+I", 4, "a"), ("-D", 1, "a")]
    scanned = changes(read_up_to(frazil, stream(table) | SCAN_FIRST, merged))
    assert sorted(scanned) == [("+I", 1, "b"), ("+I", 2, "c"), ("+I", 3, "a"), ("+I", 4, "a"), ("+I", 7, "c")]


def test_without_a_key_an_update_is_a_delete_and_an_insert(frazil, table):
    table.spark_sql("CREATE TABLE {table} (id int, v string) USING iceberg")
    table.spark_sql("INSERT INTO {table} SELECT id % 2, 'a' FROM range(0, 4, 1, 1)")
    table.spark_sql("UPDATE {table} SET v = 'b' WHERE id = 1")

    found = changes(read_up_to(frazil, stream(table), table.snapshots()[-1]))

    assert found == [("-D", 1, "a")] * 2 + [("+I", 1, "b")] * 2


def test_a_new_column_arrives_without_a_restart(frazil, table):
    evolving, copy = {"iceberg.table.schema-evolution-enabled": True}, table.sibling()
    land(frazil, table, [{"id": 1}])
    job = frazil.start(frazil.job(stream(table), copy.sink() | evolving, STREAMING))
    job.wait_for(lambda: copy.count() == 1)

    land(frazil, table, [{"id": 2, "v": "new"}], sink=evolving)

    job.wait_for(lambda: copy.count() == 2)
    job.stop()
    assert copy.rows() == [{"id": 1, "v": None}, {"id": 2, "v": "new"}]


@pytest.mark.parametrize("event", ["expired", "rolled back", "created again"])
def test_history_that_is_gone_stops_the_job(frazil, table, event):
    copy = table.sibling()
    for n in range(2):
        land(frazil, table, [{"id": n}])
    job = frazil.job(stream(table) | SCAN_FIRST, copy.sink(), STREAMING)
    first = frazil.start(job)
    first.wait_for(lambda: copy.count() == 2)
    first.stop()

    if event == "expired":
        for n in range(2, 4):
            land(frazil, table, [{"id": n}])
        expire_all_but_the_last(table)
    elif event == "rolled back":
        JavaTable(spark(), table.path).table.manageSnapshots().rollbackTo(table.snapshots()[0]["snapshot-id"]).commit()
    else:
        shutil.rmtree(table.path)
        land(frazil, table, [{"id": 5}])

    log = frazil.fails(job)
    assert event in log and "--reset" in log
    assert copy.column() == [0, 1]


def test_a_snapshot_may_expire_once_it_is_read(frazil, table):
    copy = table.sibling()
    land(frazil, table, [{"id": 0, "v": "a"}, {"id": 1, "v": "a"}], upsert="id")
    job = frazil.job(stream(table), copy.sink("id"), STREAMING)
    first = frazil.start(job)
    first.wait_for(lambda: copy.count() == 2)
    first.stop()
    land(frazil, table, [{"id": 1, "v": "b"}, {"id": 2, "v": "b"}], upsert="id")
    expire_all_but_the_last(table)

    second = frazil.start(job)
    second.wait_for(lambda: copy.count() == 3)
    second.stop()

    assert copy.rows() == table.rows()


def upsert_in_rounds(frazil, table):
    """Returns the changes that the table has been through. Each snapshot has many files, and so many places to stop."""
    chance, state, history = random.Random(4), {}, []
    for version in range(8):
        batch = [{"id": key, "v": version} for key in chance.sample(range(9000), 4000)]
        land(frazil, table, batch, upsert="id", sink={"iceberg.table.partition-keys": "bucket(id, 16)"})
        for key in (row["id"] for row in batch):
            history += [("before", key, state[key])] if key in state else []
            history.append(("after", key, version))
            state[key] = version
    return history


def run_despite_kills(frazil, table, sink, progress, kills):
    """Each run is killed soon after its first sign of progress, and a last one reads to the table's end."""
    source, env = stream(table) | FROM_EARLIEST, STREAMING | {"job.name": table.name}
    slowly = frazil.job(source, sink, env | {"checkpoint.interval": 50, "read_limit.rows_per_second": 3000})
    chance, resumed_at = random.Random(5), set()
    for _ in range(kills):
        before, process = progress(), frazil.start(slowly)
        process.wait_for(lambda before=before: progress() > before + 1, every=0.005)
        time.sleep(chance.uniform(0, 0.4))
        process.stop(signal.SIGKILL, status=-signal.SIGKILL)
        resumed_at.update(re.findall(r"resumes at \S+@(\d+)", process.stderr))
    assert len(resumed_at) > kills // 4, "few kills came after a commit"
    frazil.run(frazil.job(source | {"end_snapshot_id": table.snapshots()[-1]["snapshot-id"]}, sink, env))


def test_a_copy_of_an_upserted_table_stays_equal_under_sigkill(frazil, table):
    copy = table.sibling()
    upsert_in_rounds(frazil, table)
    table.spark_sql("DELETE FROM {table} WHERE id % 9 = 0")
    sink = copy.sink(partition="bucket(id, 2)") | {"iceberg.table.upsert-mode-enabled": True}

    run_despite_kills(frazil, table, sink, lambda: len(copy.snapshots()), kills=10)

    copy.assert_rows(table.rows(), by=["pyiceberg", "duckdb"])


def test_a_table_goes_to_kafka_exactly_once_under_sigkill(frazil, kafka, table):
    topic, history = kafka.topic(), upsert_in_rounds(frazil, table)
    kafka.adopt(Topic(kafka, f"frazil-positions-{topic.name}", 1, {}))
    sink = {"plugin_name": "Kafka", "bootstrap.servers": kafka.address, "topic": topic.name}
    sink |= {"semantics": "EXACTLY_ONCE", "format": "debezium_json"}

    with kafka.consumer(isolation_level="read_uncommitted") as consumer:
        run_despite_kills(
            frazil, table, sink, lambda: consumer.get_watermark_offsets(TopicPartition(topic.name, 0))[1], kills=20
        )

    events = [json.loads(message.value()) for message in topic.consume()]
    found = [(side, row["id"], row["v"]) for event in events for side in ("before", "after") if (row := event[side])]
    assert sorted(found, key=lambda change: change[1]) == sorted(history, key=lambda change: change[1])


def test_a_rewritten_file_with_a_map_gives_only_its_changes(frazil, table):
    table.spark_sql("CREATE TABLE {table} (id bigint, v string, tags map<string, array<int>>) USING iceberg")
    rows = "SELECT /*+ COALESCE(1) */ id, 'a', map('k', array(1, 2)) FROM range(3)"
    table.spark_sql(f"INSERT INTO {{table}} {rows}")
    table.spark_sql("DELETE FROM {table} WHERE id = 1")

    found = changes(read_up_to(frazil, stream(table) | FROM_EARLIEST, table.snapshots()[-1]))
    assert found == [("+I", 0, "a"), ("+I", 1, "a"), ("+I", 2, "a"), ("-D", 1, "a")]


def test_a_stream_cannot_follow_a_metadata_file(frazil, table):
    land(frazil, table, [{"id": 1}])
    source = {"plugin_name": "Iceberg", "location": str(table.path / "metadata/v1.metadata.json")}
    assert "never changes" in frazil.fails(frazil.job(source, CONSOLE, STREAMING))
