"""Each record is in the table once, whatever happens to the process."""

import random
import signal
import time
from pathlib import Path

from harness.records import ID, ids
from harness.runner import STREAMING

RECORDS = 200_000
KILLS = 20
FIELDS = {"id": "bigint", "region": "string", "version": "bigint"}
REGIONS = ["eu", "us", "asia"]


def land_despite_kills(frazil, topic, table, sink, seed):
    slowly = STREAMING | {"checkpoint.interval": 100, "read_limit.rows_per_second": 12_000}
    job = frazil.job(topic.source(FIELDS), sink, slowly)
    frazil.kill_at_seeded_moments(job, table.metadata_files, KILLS, seed, landed=table.count)

    assert table.count() > 0, "no kill came after a commit"
    assert manifests_of_unfinished_commits(table), "no kill came during a commit"
    frazil.run(frazil.job(topic.source(FIELDS), sink))


def manifests_of_unfinished_commits(table):
    iceberg = table.pyiceberg()
    used = {snapshot.manifest_list for snapshot in iceberg.snapshots()}
    used |= {manifest.manifest_path for snapshot in iceberg.snapshots() for manifest in snapshot.manifests(iceberg.io)}
    return {file.name for file in table.metadata_files() if file.suffix == ".avro"} - {Path(file).name for file in used}


def assert_no_file_is_listed_twice(table):
    paths = [task.file.file_path for task in table.pyiceberg().scan().plan_files()]
    assert len(paths) == len(set(paths))


def test_appends_survive_sigkill(frazil, kafka, table):
    topic = kafka.topic(partitions=4)
    records = [{"id": n, "region": REGIONS[n % 3], "version": 1} for n in range(RECORDS)]
    topic.produce(records)

    land_despite_kills(frazil, topic, table, table.sink(partition="region"), seed=1)

    table.assert_rows(records)
    assert_no_file_is_listed_twice(table)


def test_upserts_that_change_partition_survive_sigkill(frazil, kafka, table):
    topic, chance = kafka.topic(partitions=4), random.Random(2)
    records = [{"id": chance.randrange(40_000), "region": chance.choice(REGIONS), "version": n} for n in range(RECORDS)]
    topic.produce(records, key="id")

    land_despite_kills(frazil, topic, table, table.sink(upsert="id", partition="region"), seed=2)

    table.assert_rows({record["id"]: record for record in records}.values())
    assert table.snapshots()[-1]["summary"].get("total-equality-deletes", "0") == "0"


def test_two_processes_of_one_job_write_each_record_once(frazil, kafka, table):
    topic = kafka.topic(partitions=4)
    job = frazil.job(topic.source(ID), table.sink(), STREAMING | {"checkpoint.interval": 50})
    twins = [frazil.start(job), frazil.start(job)]
    for start in range(0, 20_000, 1000):
        topic.produce(ids(start, start + 1000))
        twins[0].wait_for(lambda start=start: table.count() >= start)
    twins[0].wait_for(lambda: table.count() >= 20_000)
    for twin in twins:
        twin.stop()

    assert table.column() == list(range(20_000))
    assert_no_file_is_listed_twice(table)


def test_two_processes_of_one_upsert_job_keep_the_last_values(frazil, kafka, table):
    topic = kafka.topic(partitions=4)
    job = frazil.job(topic.source(FIELDS), table.sink("id", "region"), STREAMING | {"checkpoint.interval": 50})
    twins = [frazil.start(job), frazil.start(job)]
    for version in range(8):
        records = [{"id": n, "region": REGIONS[(n + version) % 3], "version": version} for n in range(500)]
        topic.produce(records, key="id")
        twins[0].wait_for(lambda records=records: table.rows() == records)
    for twin in twins:
        twin.stop()

    table.assert_rows(records, by=["pyiceberg", "duckdb"])


def test_a_frozen_writer_cannot_commit_what_another_has_written_meanwhile(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(ids(600), timestamp=1_000_000)
    topic.produce(ids(600, 1000), timestamp=2_000_000)
    source, echo = topic.source(ID), {"plugin_name": "Console"}
    wired = [sink | {"plugin_input": "rows"} for sink in (table.sink(), echo)]
    frozen = frazil.start(
        frazil.job(source | {"plugin_output": "rows"}, wired, STREAMING | {"checkpoint.interval": 600_000})
    )
    frozen.wait_for(lambda: frozen.stdout.count("\n") == 1000)
    frozen.child.send_signal(signal.SIGSTOP)

    early = {"start_mode": "timestamp", "start_mode.timestamp": 0, "start_mode.end_timestamp": 1_500_000}
    frazil.run(frazil.job(source | early, table.sink()))
    assert table.column() == list(range(600))

    frozen.child.send_signal(signal.SIGCONT)
    frozen.stop()
    assert table.column() in (list(range(600)), list(range(1000)))
    frazil.run(frazil.job(source, table.sink()))
    assert table.column() == list(range(1000))
    assert_no_file_is_listed_twice(table)


def test_two_jobs_with_one_consumer_group_each_get_every_record(frazil, kafka, table):
    topic, tables = kafka.topic(partitions=4), [table, table.sibling()]
    topic.produce(ids(1000))
    jobs = [frazil.start(frazil.job(topic.source(ID), target.sink(), STREAMING)) for target in tables]
    topic.produce(ids(1000, 2000))

    for job, target in zip(jobs, tables, strict=True):
        job.wait_for(lambda target=target: target.count() >= 2000)
    for job, target in zip(jobs, tables, strict=True):
        job.stop()
        assert target.column() == list(range(2000))


def test_auto_commit_cannot_lose_records(frazil, kafka, table):
    topic = kafka.topic()
    eager = {"enable.auto.commit": "true", "auto.commit.interval.ms": "10", "auto.offset.reset": "earliest"}
    source = topic.source(ID) | {"start_mode": "group_offsets", "kafka.config": eager}
    topic.produce(ids(500))
    job = frazil.start(frazil.job(source, table.sink(), STREAMING | {"checkpoint.interval": 60_000}))
    job.wait_for(lambda: job.child.poll() is not None or table.exists())
    time.sleep(1.5)

    if job.child.poll() is not None:
        assert "enable.auto.commit" in job.wait(1).stderr
    else:
        job.kill()
        assert topic.group_offsets() in ({}, {0: 0})
        frazil.run(frazil.job(source, table.sink()))
        assert table.column() == list(range(500))
