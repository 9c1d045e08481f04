"""Runs the benchmark for several engines, and sets Frazil's figures against the best peer's."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict

from .bench import Figures, bench
from .engines import CORES, ENGINES
from .workloads import WORKLOADS

OURS = "frazil"
HEADER = ["Workload", "Engine", "Records per CPU second", "Records per second", "Peak MiB", "Table MiB", "Start-up s"]


def compare(workloads: list[str], peers: list[str], records: int | None) -> bool:
    """Print a Markdown table, and on the way a line of JSON for each run. Return whether every run succeeded."""
    rows, succeeded = [HEADER, ["---", "---", *["---:"] * (len(HEADER) - 2)]], True
    own: dict[str, Figures | None] = {}
    for workload in (WORKLOADS[name] for name in workloads):
        results = {}
        for engine in (name for name in [OURS, *peers] if workload.name not in ENGINES[name].cannot):
            try:
                results[engine] = bench(workload, records or workload.records, engine)
                print(json.dumps(asdict(results[engine])), file=sys.stderr)
            except RuntimeError as failure:
                print(f"lab: {workload.name}: {failure}", file=sys.stderr)
                succeeded = False
        rows += map(_row, results.values())
        own[workload.name] = ours = results.pop(OURS, None)
        if ours and results:
            rows.append(_ratios(ours, list(results.values()), "best peer"))
        if ours and (plain := own.get(workload.shares_topic_of or "")):
            rows.append(_ratios(ours, [plain], plain.workload))

    print(f"{CORES} cores, shared with the broker\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return succeeded


def _row(run: Figures) -> list[str]:
    numbers = [run.records_per_cpu_s, run.records_per_s, run.peak_mib, run.table_mib, run.start_up_s]
    return [run.workload, run.engine, *("too short" if number is None else f"{number:,}" for number in numbers)]


def _ratios(ours: Figures, peers: list[Figures], against: str) -> list[str]:
    def ratio(figure: str, best: Callable[[list[float]], float]) -> str:
        own, others = getattr(ours, figure), [value for peer in peers if (value := getattr(peer, figure))]
        return f"{own / best(others):.2f}×" if own and others else ""

    rates = [ratio(figure, max) for figure in ("records_per_cpu_s", "records_per_s")]
    costs = [ratio(figure, min) for figure in ("peak_mib", "table_mib", "start_up_s")]
    return [ours.workload, f"{OURS} / {against}", *rates, *costs]
