"""Figures, kept as lines of JSON. A later line for the same part, case and engine replaces an earlier one."""

import json
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from . import CORES, OURS, Failure

Figures = dict[str, Any]


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self.failed = path, False

    def add(self, part: str, case: str, figures: Figures, engine: str = OURS) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({"part": part, "case": case, "engine": engine, "time": now, "cores": CORES} | figures)
        print(line, file=sys.stderr)
        with open(self.path, "a") as file:
            print(line, file=file)

    def measure(self, part: str, case: str, work: Callable[[], Figures], engine: str = OURS) -> None:
        """One failure does not keep the other figures from being taken."""
        try:
            self.add(part, case, work(), engine)
        except Failure as failure:
            print(f"lab: {part}: {case}: {engine}: {failure}", file=sys.stderr)
            self.failed = True

    def of(self, part: str, case: str | None = None) -> list[Figures]:
        lines = map(json.loads, self.path.read_text().splitlines() if self.path.exists() else [])
        newest = {(line["case"], line["engine"]): line for line in lines if line["part"] == part}
        return [line for line in newest.values() if case in (None, line["case"])]


def markdown(header: list[str], rows: Iterable[list[Any]], labels: int = 1) -> str:
    """A table whose first `labels` columns are text. It is empty if there are no rows."""
    cells = [[_cell(value) for value in row] for row in rows]
    lines = [header, ["---"] * labels + ["---:"] * (len(header) - labels), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if cells else ""


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
