"""Times engines on a workload, one after another, and has Spark check every table."""

import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from confluent_kafka.admin import AdminClient, NewTopic

from . import HOME, readers, services, workloads
from .engines import CONTROL_TOPIC, ENGINES, Run, copy_as_avro, ddl
from .family import Family

RUN_SECONDS = 900
START_UP_RECORDS = 1000
NOISE_SECONDS = 0.5
IDLE_CORES = 0.25


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


@dataclass(frozen=True)
class Figures:
    """A rate is None if the run took hardly longer than starting up."""

    workload: str
    engine: str
    records: int
    records_per_cpu_s: int | None
    records_per_s: int | None
    peak_mib: int
    table_mib: float
    start_up_s: float
    start_up_mib: int


def bench(workload: workloads.Workload, records: int, engine: str) -> Figures:
    """Run the engine on a tiny topic and on the real one. The difference leaves start-up out of the rates."""
    _create_control_topic()
    start_up, _ = _land(workload, START_UP_RECORDS, engine)
    whole, table_mib = _land(workload, records, engine)

    def rate(seconds: float) -> int | None:
        return (
            round((records - START_UP_RECORDS) / seconds)
            if seconds >= NOISE_SECONDS and records > START_UP_RECORDS
            else None
        )

    return Figures(
        workload=workload.name,
        engine=engine,
        records=records,
        records_per_cpu_s=rate(whole.cpu_s - start_up.cpu_s),
        records_per_s=rate(whole.wall_s - start_up.wall_s),
        peak_mib=round(whole.peak_mib),
        table_mib=round(table_mib, 1),
        start_up_s=round(start_up.wall_s, 2),
        start_up_mib=round(start_up.peak_mib),
    )


def _land(workload: workloads.Workload, records: int, engine: str) -> tuple[Cost, float]:
    """The run's folder stays behind if anything fails."""
    (HOME / "runs").mkdir(exist_ok=True)
    run = Run(workload, workloads.load(workload, records), Path(tempfile.mkdtemp(prefix=engine, dir=HOME / "runs")))
    if workload.avro:
        copy = f"{workload.name}-{records}"
        if workloads.create_topic(copy, records):
            subprocess.run(copy_as_avro(run, copy), check=True)
        run = replace(run, topic=copy)
    _create_table(run)
    expected = workloads.expected_totals(workload, records)
    cost = _measure(run, int(expected[0]) if workload.query else records, engine)
    rows = readers.spark().read.format("iceberg").load(str(run.table))
    rows.createOrReplaceTempView("landed")
    found = tuple(rows.sparkSession.sql(workload.totals_sql).collect()[0])
    if found != expected:
        raise RuntimeError(f"{engine} wrote a wrong table in {run.folder}: totals {found}, not {expected}")
    table_mib = int(_summary(run)["total-files-size"]) / 2**20
    shutil.rmtree(run.folder)
    return cost, table_mib


def _create_table(run: Run) -> None:
    workload, session = run.workload, readers.spark()
    catalog = f"c{run.group.removeprefix('bench-')}"
    readers.add_hadoop_catalog(session, catalog, run.warehouse)
    keys = workload.key_columns
    columns = {name: f"{kind} NOT NULL" if name in keys else kind for name, kind in workload.columns.items()}
    partitioning = f"PARTITIONED BY ({workload.partition_by})" if workload.partition_by else ""
    session.sql(f"""CREATE TABLE {catalog}.bench.landed ({ddl(columns, "STRUCT")}) USING iceberg {partitioning}
        TBLPROPERTIES ('format-version' = '2', 'write.parquet.compression-codec' = 'zstd')""")
    if keys:
        session.sql(f"ALTER TABLE {catalog}.bench.landed SET IDENTIFIER FIELDS {', '.join(keys)}")


def _measure(run: Run, records: int, name: str) -> Cost:
    """An engine that never ends is stopped at its last commit, and the time it idled for its timer is not counted."""
    engine = ENGINES[name]
    command = engine.command(run)
    with open(run.folder / "log", "w") as log:
        started = sampled = time.monotonic()
        family = Family(psutil.Popen(command, cwd=run.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
    wall_s = 0.0
    try:
        while sampled - started < RUN_SECONDS:
            time.sleep(0.01 if engine.ends_by_itself and wall_s < 1 else 0.1)
            exited, cpu_before = family.has_exited(), family.cpu_s
            family.sample()
            interval, sampled = time.monotonic() - sampled, time.monotonic()
            if engine.ends_by_itself or family.cpu_s - cpu_before > IDLE_CORES * interval:
                wall_s += interval
            if exited and (family.root.wait() != 0 or not engine.ends_by_itself):
                break
            if exited or (not engine.ends_by_itself and int(_summary(run).get("total-records", 0)) >= records):
                return Cost(wall_s, family.cpu_s, family.peak_mib)
        raise RuntimeError(f"{name} failed or ran out of time; see {run.folder / 'log'}")
    finally:
        family.kill()


def _summary(run: Run) -> dict[str, str]:
    metadata = json.loads(readers.newest_metadata(run.table).read_text())
    snapshots, current = metadata.get("snapshots", []), metadata.get("current-snapshot-id")
    return next((dict(snapshot["summary"]) for snapshot in snapshots if snapshot["snapshot-id"] == current), {})


def _create_control_topic() -> None:
    admin = AdminClient({"bootstrap.servers": services.KAFKA})
    if CONTROL_TOPIC not in admin.list_topics(timeout=30).topics:
        admin.create_topics([NewTopic(CONTROL_TOPIC, 1, 1)])[CONTROL_TOPIC].result()
