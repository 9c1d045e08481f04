"""Runs the sqllogictest files of tests/sql through `frazil sql`."""

import json
from decimal import Decimal

import pytest

from labkit import sqllogic

RECORDS = {
    f"{path.parent.name}/{path.name}:{record.line}": record
    for path in sorted(sqllogic.SUITE.glob("*/*.slt"))
    for record in sqllogic.read(path)
}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_query(frazil, record):
    tables = frazil.write("tables.sql", sqllogic.tables())
    done = frazil("sql", "--output", "json", "--init", tables, "-e", record.sql, status=1 if record.error else 0)

    if record.error:
        assert record.error in done.stderr
    else:
        assert record.lines([json.loads(line, parse_float=Decimal) for line in done.stdout.splitlines()]) == record.rows
