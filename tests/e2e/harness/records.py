"""The smallest records that a test can count."""

from collections.abc import Iterator

from . import Block, Row

ID = {"id": "bigint"}


def ids(*bounds: int) -> Iterator[Row]:
    """A record for each number of `range(*bounds)`."""
    return ({"id": number} for number in range(*bounds))


def made_up(count: int) -> Block:
    """A source of `count` records that needs no broker."""
    return {"plugin_name": "FakeSource", "row.num": count, "schema": {"fields": ID}}
