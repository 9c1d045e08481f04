"""Times engines as they land a topic, one after another, and checks every table."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

import duckdb

from .. import workloads
from ..workloads import ORDERS, WORKLOADS, Workload
from . import MIB, OURS, Failure, topics
from .engines import CONTROL_TOPIC, ENGINES
from .family import Family
from .results import Figures, Results
from .run import Run, new_run

OUR_RUNS = 3
RUN_SECONDS = 900
SMALL_HEAP_SECONDS = 150
SAMPLE_SECONDS = 0.1
START_UP_RECORDS = 1000
START_UP_COMMIT_MS = 1000
NOISE_SECONDS = 0.5
IDLE_CORES = 0.25


def runs(names: list[str], engines: list[str], records: int | None) -> list[tuple[Workload, int, str]]:
    return [
        (WORKLOADS[name], records or WORKLOADS[name].records // ENGINES[engine].divisor, engine)
        for name in names
        for engine in engines
        if name not in ENGINES[engine].cannot
    ]


def throughput(results: Results, names: list[str], engines: list[str], records: int | None) -> None:
    for workload, count, engine in runs(names, engines, records):
        results.measure("land", workload.name, partial(_rates, workload, count, engine), engine)


def _rates(workload: Workload, records: int, engine: str) -> Figures:
    """Run the engine on a tiny topic and on the real one. The difference leaves start-up out of the rates."""
    start_up = _typical(workload, START_UP_RECORDS, engine, commit_ms=START_UP_COMMIT_MS)
    whole = _typical(workload, records, engine)

    def rate(name: str) -> int | None:
        seconds = whole[name] - start_up[name]
        return round((records - START_UP_RECORDS) / seconds) if seconds >= NOISE_SECONDS else None

    rates = {"records_per_cpu_s": rate("cpu_s"), "records_per_s": rate("wall_s")}
    return whole | rates | {"start_up_s": start_up["wall_s"], "start_up_mib": start_up["peak_mib"]}


def smallest_heaps(results: Results, peers: list[str], records: int) -> None:
    def climb(engine: str) -> Figures:
        for heap_mib in ENGINES[engine].heaps_mib:
            with suppress(Failure):
                return {"heap_mib": heap_mib} | _land(ORDERS, records, engine, SMALL_HEAP_SECONDS, heap_mib=heap_mib)
        raise Failure("it finished on no heap")

    for engine in peers:
        results.measure("heap", ORDERS.name, partial(climb, engine), engine)


def growth_cases(records: int) -> list[tuple[str, str, Workload, int]]:
    """What grows, its size, the workload and its records."""
    cases = [("Records", f"{factor}×", ORDERS, records * factor // 10) for factor in (1, 10)]
    for count in (1, 8, 200):
        spread = replace(ORDERS, name=f"orders{count}", partitions=count)
        cases.append(("Topic partitions", str(count), spread, records // 5))
    for count in (1, 8, 200):
        cases.append(
            ("Table partitions", str(count), replace(ORDERS, partition_by=f"bucket({count}, id)"), records // 5)
        )
    return cases + [("Columns", str(count), workloads.wide(count), records // count * 2) for count in (30, 300)]


def growth(results: Results, records: int) -> None:
    def cost(what: str, size: str, workload: Workload, count: int) -> Figures:
        sample = f"SELECT * FROM ({workload.rows_sql.format(records=count)}) LIMIT 10000"
        length = f"SELECT avg(length(to_json(struct_pack({', '.join(workload.columns)}))::TEXT)) FROM ({sample})"
        figures = {"what": what, "size": size, "record_bytes": duckdb.connect().sql(length).fetchall()[0][0]}
        return figures | _typical(workload, count, OURS, by_spark=False)

    for case in growth_cases(records):
        results.measure("growth", f"{case[0]} {case[1]}", partial(cost, *case))


def _typical(workload: Workload, records: int, engine: str, by_spark: bool = True, **settings: int) -> Figures:
    """A peer's one run, or the medians of ours. Spark checks the first table, and DuckDB the others."""
    repeats = range(OUR_RUNS if engine == OURS else 1)
    costs = [_land(workload, records, engine, RUN_SECONDS, by_spark and not nth, **settings) for nth in repeats]
    return {name: median(cost[name] for cost in costs) for name in costs[0]}


def _land(
    workload: Workload, records: int, engine: str, seconds: int, by_spark: bool = True, **settings: int
) -> Figures:
    topics.create(CONTROL_TOPIC, 1)
    expected = workloads.expected_totals(workload, records)
    with new_run(workload, topics.load(workload, records), **settings) as run:
        run.create_with_spark()
        cost = _measure(run, int(expected[0]) if workload.query else records, engine, seconds)
        run.check(expected, by_spark)
        return cost | {"records": records, "table_mib": run.total("files-size") / MIB}


def _measure(run: Run, records: int, name: str, seconds: int) -> Figures:
    """An engine that never ends is stopped at its last commit, and the time it idled for its timer is not counted."""
    engine, idle_s, looked = ENGINES[name], 0.0, 0.0
    with Family(engine.command(run), run.folder / "log") as family:
        while family.wall_s < seconds:
            cpu_s, wall_s = family.cpu_s, family.wall_s
            done = family.wait(SAMPLE_SECONDS)
            if done and (family.status != 0 or not engine.ends_by_itself):
                break
            if not engine.ends_by_itself:
                is_idle = family.cpu_s - cpu_s < IDLE_CORES * (family.wall_s - wall_s)
                idle_s += family.wall_s - wall_s if is_idle else 0
                # Looking at the table costs CPU time, which a busy engine should have.
                if is_idle or family.wall_s - looked > 1:
                    done, looked = run.total("records") >= records, family.wall_s
            if done:
                return {"wall_s": family.wall_s - idle_s, "cpu_s": family.cpu_s, "peak_mib": family.peak_mib}
    raise Failure(f"{name} failed or ran out of time; see {family.log}")
