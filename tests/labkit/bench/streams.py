"""A streaming job at rest, and how soon it makes records readable."""

import json
import time
from dataclasses import replace
from statistics import quantiles

import pyarrow.parquet as pq
from pyiceberg.manifest import ManifestEntryStatus

from .. import readers
from ..workloads import ORDERS
from . import MIB, Failure, topics
from .endurance import recipe
from .job import Job, check_against, order, streaming
from .results import Results, markdown, verdict
from .run import Run, new_run

IDLE_CPU_PERCENT = 1
IDLE_MIB = 64
RATE = 10_000
COMMIT_MS = 1000
TIMELY_PERCENT = 99


def idle(results: Results, seconds: float) -> None:
    """The recipe's job, after it has landed a thousand records."""
    with topics.feed(4) as feed, new_run(ORDERS, feed.topic, commit_ms=5000) as run:
        list(feed.steadily(10_000, 0.1, order))
        with Job(run, recipe(run)) as job:
            job.until_committed(feed.sent)
            job.wait(1)
            cpu_s, wall_s = job.cpu_s, job.wall_s
            if job.wait(seconds):
                raise Failure(f"the job ended; see {job.log}")
            percent, resident = 100 * (job.cpu_s - cpu_s) / (job.wall_s - wall_s), job.root.memory_info().rss / MIB
            job.stop()
        check_against(run, feed)
    results.add("idle", "recipe", {"seconds": seconds, "cpu_percent": percent, "memory_mib": resident})


def idle_table(results: Results) -> str:
    limits = {"cpu_percent": ("Percent of a core", IDLE_CPU_PERCENT), "memory_mib": ("Resident MiB", IDLE_MIB)}
    rows = (
        [label, line[name], limit, verdict(line[name] < limit)]
        for line in results.of("idle")
        for name, (label, limit) in limits.items()
    )
    return markdown(["An idle streaming job", "Measured", "Target: under", ""], rows)


def latency(results: Results, seconds: float) -> None:
    """From the moment a record is handed to the producer until a metadata file that names it is there."""
    sent_at: list[float] = []
    seen_at: dict[int, float] = {}

    def row(number: int) -> dict[str, int | float | str]:
        sent_at.append(time.monotonic())
        return order(number)

    def watch() -> None:
        while (run.table / "metadata" / f"v{len(seen_at) + 1}.metadata.json").exists():
            seen_at[len(seen_at) + 1] = time.monotonic()

    def is_done() -> bool:
        done = job.metrics()["rows_committed_total"] >= feed.sent
        watch()
        return done

    with topics.feed(4) as feed, new_run(replace(ORDERS, name="latency"), feed.topic, commit_ms=COMMIT_MS) as run:
        with Job(run, streaming(run)) as job:
            job.until_ready()
            for _ in feed.steadily(RATE, seconds, row):
                watch()
            job.until(is_done, every=0.01)
            job.stop()
        check_against(run, feed)
        delays = [seen_at[version] - sent_at[key] for version, keys in _appended(run, seen_at).items() for key in keys]
    if len(delays) != feed.sent:
        raise Failure(f"the appends hold {len(delays)} of {feed.sent} records")
    percentiles = quantiles(delays, n=100)
    timely = 100 * sum(delay <= 2 * COMMIT_MS / 1000 for delay in delays) / len(delays)
    figures = {"p50_s": percentiles[49], "p99_s": percentiles[98], "max_s": max(delays), "timely_percent": timely}
    results.add("latency", "orders", {"records": feed.sent} | figures)


def _appended(run: Run, versions: dict[int, float]) -> dict[int, list[int]]:
    """The ids that each version of the metadata added."""
    table, first_version = readers.pyiceberg_table(run.table), {}
    for version in sorted(versions, reverse=True):
        metadata = json.loads((run.table / "metadata" / f"v{version}.metadata.json").read_text())
        first_version[metadata.get("current-snapshot-id")] = version
    return {
        first_version[snapshot.snapshot_id]: [
            key
            for manifest in snapshot.manifests(table.io)
            if manifest.added_snapshot_id == snapshot.snapshot_id
            for entry in manifest.fetch_manifest_entry(table.io)
            if entry.status == ManifestEntryStatus.ADDED
            for key in pq.ParquetFile(entry.data_file.file_path.removeprefix("file://")).read(["id"])["id"].to_pylist()
        ]
        for snapshot in table.snapshots()
        if snapshot.summary and snapshot.summary.operation.value == "append"
    }


def latency_table(results: Results) -> str:
    rows = (
        [line["records"], line["p50_s"], line["p99_s"], line["max_s"], f"{line['timely_percent']:.2f}%"]
        + [verdict(line["timely_percent"] >= TIMELY_PERCENT)]
        for line in results.of("latency")
    )
    header = [f"Records, at {RATE:,} a second", "Median s", "p99 s", "Slowest s", "Readable within two 1 s intervals"]
    return markdown([*header, f"At least {TIMELY_PERCENT}%"], rows, labels=0)
