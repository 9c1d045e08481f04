"""Frazil's figures, set against the best peer's and the targets."""

from collections.abc import Callable, Iterator
from typing import Any

from . import OURS
from .results import Figures, Results, markdown, verdict

# Times the best peer's records per CPU second and per second, and the most MiB.
TARGETS = {"orders": (4, 3, 128), "baskets": (5, 3.75, 192), "upserts": (10, 7.5, 256)}
START_UP_TARGET = 20
TABLE_SIZE_TARGET = 1.05


def by_workload(results: Results) -> dict[str, list[Figures]]:
    """Frazil's line comes first."""
    names = dict.fromkeys(line["case"] for line in results.of("land"))
    return {name: sorted(results.of("land", name), key=lambda line: line["engine"] != OURS) for name in names}


def tables(results: Results) -> str:
    workloads = by_workload(results)
    names = ("case", "engine", "records", "records_per_cpu_s", "records_per_s", "peak_mib", "table_mib", "start_up_s")
    header = ["Workload", "Engine", "Records", "Records per CPU second", "Records per second", "Peak MiB"]
    rows = ([line[name] for name in names] for lines in workloads.values() for line in lines)
    figures = markdown([*header, "Table MiB", "Start-up s"], rows, labels=2)
    ratios = (
        [name, *row]
        for name, (ours, *peers) in workloads.items()
        if ours["engine"] == OURS
        for row in _ratios(ours, peers, workloads.get("orders", [ours])[0])
    )
    return (
        f"{figures}\n\n{markdown(['Workload', 'Figure', 'Against', 'Frazil', 'Target', ''], ratios, labels=3)}".strip()
    )


def _ratios(ours: Figures, peers: list[Figures], orders: Figures) -> Iterator[list[Any]]:
    def against(label: str, ratio: Callable[[Figures], float], others: list[Figures], least: float | None) -> list[Any]:
        best = min(others, key=ratio)
        goal = [f"at least {least}×", verdict(ratio(best) >= least)] if least else ["", ""]
        return [label, best["engine"], f"{ratio(best):.2f}×", *goal]

    def rate(name: str) -> Callable[[Figures], float]:
        return lambda peer: float(ours[name] / peer[name])

    case = ours["case"]
    per_cpu_s, per_s, mib = TARGETS.get(case, (None, None, None))
    for name, label, least in (
        ("records_per_cpu_s", "Records per CPU second", per_cpu_s),
        ("records_per_s", "Records per second", per_s),
    ):
        if ours[name] and (others := [peer for peer in peers if peer[name]]):
            yield against(label, rate(name), others, least)
        if ours[name] and case not in TARGETS and orders is not ours and orders["engine"] == OURS and orders[name]:
            yield [label, "frazil on orders", f"{ours[name] / orders[name]:.2f}×", "", ""]
    if mib:
        yield ["Peak MiB", "", ours["peak_mib"], f"at most {mib}", verdict(ours["peak_mib"] <= mib)]
    if peers:
        label = "Quicker from process start to a commit of 1,000 records"
        yield against(label, lambda peer: peer["start_up_s"] / ours["start_up_s"], peers, START_UP_TARGET)
    # An upserted table's size depends on how many old rows it still holds.
    if case != "upserts" and (alike := [peer for peer in peers if peer["records"] == ours["records"]]):
        smallest = min(alike, key=lambda peer: peer["table_mib"])
        size = ours["table_mib"] / smallest["table_mib"]
        goal = [f"at most {TABLE_SIZE_TARGET}×", verdict(size <= TABLE_SIZE_TARGET)]
        yield ["Table size", smallest["engine"], f"{size:.3f}×", *goal]


def heap_table(results: Results) -> str:
    rows = ([line[name] for name in ("engine", "records", "heap_mib", "peak_mib")] for line in results.of("heap"))
    return markdown(["Engine", "Records of orders", "Smallest heap that finishes, MiB", "Peak MiB"], rows)


def growth_table(results: Results) -> str:
    def row(line: Figures) -> list[Any]:
        nanoseconds = 1e9 * line["cpu_s"] / line["records"]
        return [
            line["what"],
            line["size"],
            line["records"],
            nanoseconds,
            nanoseconds / line["record_bytes"],
            line["peak_mib"],
        ]

    header = ["What grows", "Size", "Records", "CPU ns a record", "CPU ns a byte", "Peak MiB"]
    return markdown(header, map(row, results.of("growth")))
