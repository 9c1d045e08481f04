"""A warehouse on a small file system, which only the test's own processes see."""

import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from harness.runner import STREAMING

FIELDS = {"id": "bigint", "text": "string"}
PAGE = 4096


@pytest.mark.parametrize("key", [None, "id"], ids=["append", "upsert"])
def test_a_full_disk_loses_nothing(frazil, kafka, table, key):
    topic, chance, model = kafka.topic(partitions=2), random.Random(8), []
    table.warehouse.mkdir()
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && echo mounted && exec sleep infinity'
    holder = frazil.spawn(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, table.warehouse])
    holder.wait_for(lambda: holder.stdout)
    inside = ["nsenter", f"--target={holder.child.pid}", "--user", "--mount", "--preserve-credentials"]
    disk = Path(f"/proc/{holder.child.pid}/root{table.warehouse}")

    def land():
        first = len(model) // 2 if key else len(model)
        rows = [{"id": n, "text": chance.randbytes(50).hex()} for n in range(first, first + 1000)]
        model.extend(rows)
        topic.produce(rows, key="id")

    def has_landed():
        return sum(topic.group_offsets().values()) == len(model)

    eager = STREAMING | {"checkpoint.timeout": 1000, "job.retry.interval.seconds": 0}
    job = frazil.spawn([*inside, frazil.binary, "run", "-c", frazil.job(topic.source(FIELDS), table.sink(key), eager)])
    land()
    job.wait_for(has_landed)
    with open(disk / "ballast", "wb", buffering=0) as ballast:
        with suppress(OSError):
            while ballast.write(bytes(64 * PAGE)):
                pass
        # Space comes back a page at a time, so that the disk is full at each file of a commit in turn.
        land()
        job.wait_for_log("No space left")
        while not has_landed():
            failures = job.stderr.count("No space left")
            ballast.truncate(os.fstat(ballast.fileno()).st_size - PAGE * (1 + failures // 4))
            job.wait_for(lambda failures=failures: job.stderr.count("No space left") > failures or has_landed())
    (disk / "ballast").unlink()
    land()
    job.wait_for(has_landed)
    assert "nothing is lost" in job.stop().stderr

    frazil.spawn(["cp", "-r", f"{disk}/.", table.warehouse]).wait()
    table.assert_rows({row["id"]: row for row in model}.values(), by=["pyiceberg", "duckdb"])
