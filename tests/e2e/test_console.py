"""The Console sink's three formats."""

import subprocess
import time

from harness.records import made_up
from harness.runner import CONSOLE

FIELDS = {
    "id": "int",
    "text": "string",
    "blob": "bytes",
    "list": "array<double>",
    "map": "map<int, array<string>>",
    "row": {"day": "date", "price": "decimal(5, 2)"},
}
FULL = [1, "冰\n\x1b[2J", "AP8=", [1.5, None], {"7": ['a"b']}, {"day": "2026-06-12", "price": 1.5}]


def fixed(fields, *rows):
    listed = [{"kind": kind, "fields": values} for kind, values in rows]
    return {"plugin_name": "FakeSource", "schema": {"table": "shop.orders", "fields": fields}, "rows": listed}


def printed(frazil, source, **options):
    return frazil.run(frazil.job(source, {"plugin_name": "Console"} | options)).stdout.splitlines()


def test_seatunnels_lines_are_the_default(frazil):
    lines = printed(frazil, fixed(FIELDS, ("INSERT", FULL), ("DELETE", [2] + [None] * 5)))

    assert lines == [
        "subtaskIndex=0  rowIndex=1:  SeaTunnelRow#tableId=shop.orders SeaTunnelRow#kind=INSERT : "
        r'1, 冰\n\u{1b}[2J, [0, -1], [1.5, null], {"7":["a\"b"]}, [2026-06-12, 1.50]',
        "subtaskIndex=0  rowIndex=2:  SeaTunnelRow#tableId=shop.orders SeaTunnelRow#kind=DELETE : "
        "2, null, null, null, null, null",
    ]


def test_a_table_aligns_wide_letters_and_numbers(frazil):
    source = fixed({"id": "int", "name": "string"}, ("INSERT", [1, "冰晶冰"]), ("DELETE", [200, None]))

    assert printed(frazil, source, format="table") == [
        "+----+-----+--------+",
        "| op |  id | name   |",
        "+----+-----+--------+",
        "| +I |   1 | 冰晶冰 |",
        "| -D | 200 | NULL   |",
        "+----+-----+--------+",
    ]


def test_an_empty_table_shows_its_header(frazil):
    assert printed(frazil, made_up(0), format="table") == ["+----+", "| id |", "+----+", "+----+"]


def test_a_long_table_shows_every_row(frazil):
    assert sum(line[-3].isdigit() for line in printed(frazil, made_up(2500), format="table")) == 2500


def test_json_marks_the_kinds_of_a_changelog(frazil):
    assert frazil.read(fixed(FIELDS, ("INSERT", FULL))) == [dict(zip(FIELDS, FULL, strict=True))]
    assert frazil.read(fixed({"id": "int"}, ("INSERT", [1]), ("DELETE", [1]))) == [
        {"_row_kind": "+I", "id": 1},
        {"_row_kind": "-D", "id": 1},
    ]


def test_rows_can_be_counted_without_printing(frazil):
    job = frazil.run(frazil.job(made_up(3), {"plugin_name": "Console", "format": "table", "log.print.data": False}))

    assert job.stdout == "" and "3 rows written" in job.stderr


def test_a_delay_holds_back_the_next_row(frazil):
    job = frazil.start(frazil.job(made_up(2), CONSOLE | {"log.print.delay.ms": 3_600_000}))
    job.wait_for(lambda: job.rows)
    time.sleep(0.3)

    assert len(job.rows) == 1


def test_a_reader_that_leaves_stops_the_job_cleanly(frazil):
    command = [frazil.binary, "run", "-c", frazil.job(made_up(1_000_000_000), CONSOLE)]
    with subprocess.Popen(command, env=frazil.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline().startswith('{"id":')
        job.stdout.close()
        log = job.stderr.read()

    assert job.returncode == 0 and "standard output was closed" in log and "error" not in log.lower()


def test_a_full_disk_fails_the_job(frazil):
    job = frazil.spawn(["sh", "-c", 'exec "$0" run -c "$1" >/dev/full', frazil.binary, frazil.job(made_up(1), CONSOLE)])

    assert "cannot write to standard output" in job.wait(1).stderr
