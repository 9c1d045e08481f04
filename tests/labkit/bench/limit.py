"""What a job would cost if decoding were free: fetching its messages, and writing its rows."""

import json
from functools import partial
from statistics import median
from typing import Any

from .. import workloads
from ..services import KAFKA
from ..workloads import WORKLOADS, Workload
from . import OURS, Failure, topics
from .engines import frazil_command, job_file
from .family import Family
from .results import Figures, Results, markdown
from .run import TABLE, Run, new_run

RUNS = 3
RUN_SECONDS = 900
DROP = "sink { Console { log.print.data = false } }"


def measure(results: Results, records: int | None) -> None:
    for workload in (WORKLOADS["orders"], WORKLOADS["baskets"]):
        results.measure("limit", workload.name, partial(_costs, workload, records or workload.records))


def table(results: Results) -> str:
    def row(line: Figures) -> list[Any]:
        limit = line["fetch_s"] + line["write_s"]
        seconds = [line["fetch_s"], line["write_s"], limit, line["whole_s"], line["librdkafka_s"]]
        *ours, theirs = (1e9 * cost / line["records"] for cost in seconds)
        return [line["case"], *ours, f"{limit / line['whole_s']:.0%}", theirs]

    header = ["CPU ns a record", "Fetch and drop", "Write", "The limit", "The job", "Share of the limit's speed"]
    return markdown([*header, "Fetch and drop with librdkafka"], map(row, results.of("limit")))


def _costs(workload: Workload, records: int) -> Figures:
    """Writing is what copying the table costs beyond reading it."""
    topic = topics.load(workload, records)
    costs = []
    for nth in range(RUNS):
        with new_run(workload, topic) as run:
            partitions = f'iceberg.table.partition-keys = "{workload.partition_by}"' if workload.partition_by else ""
            whole_s = _cpu_s(run, job_file(run, "BATCH", sink=partitions))
            run.check(workloads.expected_totals(workload, records))
            read = f'source {{ Iceberg {{ location = "{run.table}" }} }}\n'
            copy = f"""sink {{ Iceberg {{ table = {TABLE}_copy, iceberg.catalog.config = {json.dumps(run.catalog)}
                {partitions} }} }}"""
            write_s = _cpu_s(run, run.write("copy.conf", read + copy)) - _cpu_s(
                run, run.write("read.conf", read + DROP)
            )
            costs.append({"whole_s": whole_s, "write_s": write_s, "fetch_s": _fetch_s(run, direct=True)})
            if nth == 0:
                librdkafka_s = _fetch_s(run, direct=False)
    medians = {name: median(cost[name] for cost in costs) for name in costs[0]}
    return medians | {"records": records, "librdkafka_s": librdkafka_s}


def _fetch_s(run: Run, direct: bool) -> float:
    """With no column from the value, the source decompresses every message and decodes none."""
    source = f"""source {{ Kafka {{ topic = "{run.topic}", bootstrap.servers = "{KAFKA}", start_mode = earliest
        direct_fetch = {json.dumps(direct)}, schema {{ fields {{ at = bigint }} }}, metadata_columns {{ at = offset }}
    }} }}\n"""
    return _cpu_s(run, run.write("fetch.conf", source + DROP))


def _cpu_s(run: Run, job: str) -> float:
    with Family(frazil_command(job), run.folder / "log") as family:
        while not family.wait(0.1) and family.wall_s < RUN_SECONDS:
            pass
    if family.status != 0:
        raise Failure(f"{OURS} failed or ran out of time; see {family.log}")
    return family.cpu_s
