"""The smallest records that a test can count."""

import re
from collections.abc import Iterator

from . import Block, Row

ID = {"id": "bigint"}


def ids(*bounds: int) -> Iterator[Row]:
    """A record for each number of `range(*bounds)`."""
    return ({"id": number} for number in range(*bounds))


def findings(audit_report: str) -> dict[int, list[int]]:
    """By partition: checked, missing, doubled, different, out of reach."""
    lines = re.findall(r"^  \S+-(\d+)((?: +[\d,]+){5})", audit_report, re.MULTILINE)
    return {int(partition): [int(cell.replace(",", "")) for cell in cells.split()] for partition, cells in lines}


def made_up(count: int) -> Block:
    """A source of `count` records that needs no broker."""
    return {"plugin_name": "FakeSource", "row.num": count, "schema": {"fields": ID}}
