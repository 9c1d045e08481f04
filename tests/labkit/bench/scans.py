"""Times scans of a table that Spark wrote, by Frazil and by other readers."""

import json
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .. import HOME, readers
from ..java_tables import JavaTable
from . import OURS, Failure
from .engines import frazil_command
from .family import Family
from .results import Figures, Results, markdown

ROWS = 10_000_000
FILES = 8
RUNS = 3
RUN_SECONDS = 600
SAMPLE_SECONDS = 0.1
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
    peers: tuple[str, ...] = ("duckdb", "pyiceberg", "spark")


def compare(results: Results, engines: list[str], rows: int) -> None:
    (HOME / "runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scan", dir=HOME / "runs") as folder:
        for case in _write_tables(Path(folder), rows):
            for engine in (name for name in engines if name in (OURS, *case.peers)):
                results.measure("scan", case.name, partial(_scan, engine, case), engine)


def table(results: Results) -> str:
    names = ("case", "engine", "rows", "wall_s", "cpu_s", "peak_mib")
    header = ["Scan", "Engine", "Rows found", f"Seconds, the fastest of {RUNS}", "CPU seconds", "Peak MiB"]
    return markdown(header, ([line[name] for name in names] for line in results.of("scan")), labels=2)


def _write_tables(warehouse: Path, rows: int) -> list[Case]:
    spark = readers.spark()
    readers.add_hadoop_catalog(spark, "scans", warehouse)
    sizes = {"plain": rows, "deleted": rows, "small": rows // 5}
    for name, size in sizes.items():
        select = f"SELECT {COLUMNS} FROM range(0, {size}, 1, {FILES})"
        spark.sql(f"CREATE TABLE scans.bench.{name} USING iceberg TBLPROPERTIES ('format-version' = '2') AS {select}")
    plain, deleted, small = (warehouse / "bench" / name for name in sizes)

    keys, file = range(0, rows, 10), deleted / "data" / "deletes.parquet"
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table({"id": keys}, schema), file, compression="zstd")
    JavaTable(spark, deleted).add_equality_deletes(file, len(keys), "id")
    return [
        Case("Every row", plain, "true", rows),
        Case("Every row, of a table a fifth the size", small, "true", rows // 5, peers=()),
        Case("1%, scattered", plain, "percentile = 0", len(range(0, rows, 100))),
        Case("1%, one range", plain, f"id >= {rows // 3} and id < {rows // 3 + rows // 100}", rows // 100),
        # PyIceberg cannot read these, and DuckDB does not finish.
        Case("Every row, a tenth under equality deletes", deleted, "true", rows - len(keys), peers=("spark",)),
    ]


def _scan(engine: str, case: Case) -> Figures:
    figures = _frazil(case) if engine == OURS else _peer(engine, case)
    if figures["rows"] != case.rows:
        raise Failure(f"read {figures['rows']} rows, not {case.rows}")
    return figures


def _frazil(case: Case) -> Figures:
    """Unlike the peers' times, these include starting the process."""
    job = case.table / "scan.conf"
    job.write_text(f"""
        source {{ Iceberg {{ location = "{case.table}", query = "select * from t where {case.condition}" }} }}
        sink {{ Console {{ log.print.data = false }} }}
    """)
    runs = [_watch(frazil_command(str(job)), case) for _ in range(RUNS)]
    output, family = min(runs, key=lambda run: run[1].wall_s)
    rows = int(["0", *re.findall(r"([\d,]+) records? read", output)][-1].replace(",", ""))
    return {"rows": rows, "wall_s": family.wall_s, "cpu_s": family.cpu_s, "peak_mib": family.peak_mib}


def _peer(engine: str, case: Case) -> Figures:
    command = [sys.executable, "-m", "labkit.bench.scan_peer", engine, str(case.table), case.condition, str(RUNS)]
    output, family = _watch(command, case)
    rows, wall_s, cpu_s = json.loads(re.findall(r"^\[\d.*\]$", output, re.MULTILINE)[-1])
    return {"rows": rows, "wall_s": wall_s, "cpu_s": cpu_s, "peak_mib": family.peak_mib}


def _watch(command: list[str], case: Case) -> tuple[str, Family]:
    """Run a command to its end. Return what it printed, and what it used."""
    log = case.table / "scan.log"
    log.write_text("")
    with Family(command, log) as family:
        while not family.wait(SAMPLE_SECONDS):
            if family.wall_s > RUN_SECONDS:
                raise Failure("ran out of time")
    if family.status != 0:
        raise Failure(log.read_text().strip()[-300:])
    return log.read_text(), family
