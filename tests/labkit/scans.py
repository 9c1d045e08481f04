"""Times scans of a table that Spark wrote, by Frazil and by other readers."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from . import HOME, readers
from .engines import CORES
from .family import Family
from .java_tables import JavaTable

ROWS = 10_000_000
FILES = 8
RUNS = 3
RUN_SECONDS = 600
COLUMNS = """id, pmod(xxhash64(id, 1), 1000000) AS customer, CAST(id * 37 % 100 AS int) AS percentile,
    CAST(pmod(xxhash64(id, 2), 100000) / 100 AS decimal(10, 2)) AS amount, pmod(xxhash64(id, 3), 9973) / 7 AS weight,
    concat('region-', pmod(xxhash64(id, 4), 20)) AS region, md5(CAST(id AS string)) AS token,
    timestamp_millis(1767225600000 + id * 250) AS created"""


@dataclass(frozen=True)
class Case:
    name: str
    table: Path
    condition: str
    rows: int


@dataclass(frozen=True)
class Timing:
    rows: int
    wall_s: float
    cpu_s: float
    peak_mib: float


def compare(peers: list[str], rows: int) -> bool:
    """Print a Markdown table. Return whether Frazil read the right number of rows each time."""
    lines, succeeded = ["| Scan | Engine | Seconds | CPU seconds | Peak MiB |", "|---|---|---:|---:|---:|"], True
    (HOME / "runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scan", dir=HOME / "runs") as folder:
        for case in _write_tables(Path(folder), rows):
            for engine in ["frazil", *peers]:
                try:
                    timing = _frazil(case) if engine == "frazil" else _peer(engine, case)
                    if timing.rows != case.rows:
                        raise RuntimeError(f"read {timing.rows} rows, not {case.rows}")
                    figures = f"{timing.wall_s:.2f} | {timing.cpu_s:.2f} | {timing.peak_mib:,.0f}"
                except RuntimeError as failure:
                    print(f"lab: {case.name}: {engine}: {failure}", file=sys.stderr)
                    figures, succeeded = "failed | |", succeeded and engine != "frazil"
                lines.append(f"| {case.name} | {engine} | {figures} |")
                print(lines[-1], file=sys.stderr)
    print(f"{rows:,} rows, {CORES} cores, the fastest of {RUNS} runs. Only Frazil's times include start-up.\n")
    print("\n".join(lines))
    return succeeded


def _write_tables(warehouse: Path, rows: int) -> list[Case]:
    spark = readers.spark(warehouse)
    for name in ("plain", "deleted"):
        select = f"SELECT {COLUMNS} FROM range(0, {rows}, 1, {FILES})"
        spark.sql(f"CREATE TABLE local.bench.{name} USING iceberg TBLPROPERTIES ('format-version' = '2') AS {select}")
    plain, deleted = warehouse / "bench" / "plain", warehouse / "bench" / "deleted"

    keys, file = range(0, rows, 10), deleted / "data" / "deletes.parquet"
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table({"id": keys}, schema), file, compression="zstd")
    JavaTable(spark, deleted).add_equality_deletes(file, len(keys), "id")
    spark.stop()
    return [
        Case("full", plain, "true", rows),
        Case("1%, scattered", plain, "percentile = 0", len(range(0, rows, 100))),
        Case("1%, one range", plain, f"id >= {rows // 3} and id < {rows // 3 + rows // 100}", rows // 100),
        Case(f"{len(keys):,} equality deletes", deleted, "true", rows - len(keys)),
    ]


def _frazil(case: Case) -> Timing:
    job = case.table / "scan.conf"
    job.write_text(f"""
        source {{ Iceberg {{ location = "{case.table}", query = "select * from t where {case.condition}" }} }}
        sink {{ Console {{ log.print.data = false }} }}
    """)
    timings = []
    for _ in range(RUNS):
        output, wall_s, family = _watch([os.environ.get("FRAZIL", "frazil"), "run", "-c", str(job)], every=0.005)
        read = re.findall(r"([\d,]+) records? read", output)
        timings.append(Timing(int(read[-1].replace(",", "")) if read else 0, wall_s, family.cpu_s, family.peak_mib))
    return min(timings, key=lambda timing: timing.wall_s)


def _peer(engine: str, case: Case) -> Timing:
    command = [sys.executable, "-m", "labkit.scan_peer", engine, str(case.table), case.condition, str(RUNS)]
    output, _, family = _watch(command, every=0.1)
    rows, wall_s, cpu_s = json.loads(re.findall(r"^\[\d.*\]$", output, re.MULTILINE)[-1])
    return Timing(rows, wall_s, cpu_s, family.peak_mib)


def _watch(command: list[str], every: float) -> tuple[str, float, Family]:
    """Run a command to its end. Return what it printed, how long it took and what it used."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        family = Family(psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        try:
            while not family.has_exited() and time.perf_counter() - started < RUN_SECONDS:
                family.sample()
                time.sleep(every)
            wall_s = time.perf_counter() - started
            family.sample()
        finally:
            family.kill()
        log.seek(0)
        output = log.read()
    if family.root.returncode != 0:
        raise RuntimeError("ran out of time" if wall_s >= RUN_SECONDS else output.strip()[-300:])
    return output, wall_s, family
