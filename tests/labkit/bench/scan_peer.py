"""One peer's scan of a table, in a process of its own: `scan_peer ENGINE TABLE CONDITION RUNS`.

Prints the number of rows, and the wall and CPU seconds of the fastest run. Start-up is not counted.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from .. import readers

# What decodes every column of every row and keeps nothing, and what counts the rows.
Scan = tuple[Callable[[], object], Callable[[], int]]


def _pyiceberg(table: Path, condition: str) -> Scan:
    def count() -> int:
        scan = readers.pyiceberg_table(table).scan(row_filter=condition)
        return sum(batch.num_rows for batch in scan.to_arrow_batch_reader())

    return count, count


def _duckdb(table: Path, condition: str) -> Scan:
    duck, rows = readers.duck(), f"FROM iceberg_scan('{readers.newest_metadata(table)}') WHERE {condition}"
    return (
        lambda: duck.sql(f"EXPLAIN ANALYZE SELECT * {rows}").fetchall(),
        lambda: int(duck.sql(f"SELECT count(*) {rows}").fetchall()[0][0]),
    )


def _spark(table: Path, condition: str) -> Scan:
    rows = readers.spark().read.format("iceberg").load(str(table)).where(condition)
    return lambda: rows.write.format("noop").mode("append").save(), rows.count


PEERS = {"pyiceberg": _pyiceberg, "duckdb": _duckdb, "spark": _spark}


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    def cpu_s() -> float:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return float(sum(sum(member.cpu_times()[:2]) for member in family))

    cpu_before, started = cpu_s(), time.perf_counter()
    work()
    return time.perf_counter() - started, cpu_s() - cpu_before


if __name__ == "__main__":
    engine, folder, wanted, runs = sys.argv[1:]
    scan, count = PEERS[engine](Path(folder), wanted)
    fastest = min(_timed(scan) for _ in range(int(runs)))
    print(json.dumps([count(), *fastest]))
