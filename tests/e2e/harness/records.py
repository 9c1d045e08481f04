"""The smallest records that a test can count."""

from collections.abc import Iterator

from . import Row

ID = {"id": "bigint"}


def ids(*bounds: int) -> Iterator[Row]:
    """A record for each number of `range(*bounds)`."""
    return ({"id": number} for number in range(*bounds))
