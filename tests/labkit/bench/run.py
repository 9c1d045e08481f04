"""One topic on its way into one table, and the checks of that table."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
import requests

from .. import HOME, readers, workloads
from ..services import BUCKET, REST, S3
from ..workloads import Columns, Workload
from . import Failure

TABLE = "landed"


def ddl(columns: Columns, row: str) -> str:
    return ", ".join(
        f"{name} {kind}" if isinstance(kind, str) else f"{name} ARRAY<{row}<{ddl(kind, row)}>>"
        for name, kind in columns.items()
    )


@dataclass(frozen=True)
class Run:
    workload: Workload
    topic: str
    folder: Path
    commit_ms: int = 10_000
    heap_mib: int = 2048
    s3_endpoint: str = S3
    name: str = field(default_factory=lambda: f"bench_{uuid.uuid4().hex}")  # of the consumer group and the namespace

    @property
    def warehouse(self) -> Path:
        return self.folder / "warehouse"

    @property
    def table(self) -> Path:
        return self.warehouse / self.name / TABLE

    @property
    def catalog(self) -> dict[str, str]:
        """Its properties, as Java spells them."""
        if self.workload.on_s3:
            return {"type": "rest", "uri": REST, **readers.S3_IO, "s3.endpoint": self.s3_endpoint}
        return {"type": "hadoop", "warehouse": self.warehouse.as_uri()}

    @property
    def _resource(self) -> str:
        return f"{REST}/v1/namespaces/{self.name}/tables/{TABLE}"

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def metadata(self) -> tuple[str, dict[str, Any]]:
        """Its location and its content."""
        if self.workload.on_s3:
            reply = requests.get(self._resource, timeout=60).json()
            return reply["metadata-location"], reply["metadata"]
        newest = readers.newest_metadata(self.table)
        return str(newest), json.loads(newest.read_text())

    def total(self, name: str) -> int:
        """By the current snapshot's summary."""
        _, metadata = self.metadata()
        snapshots, current = metadata.get("snapshots", []), metadata.get("current-snapshot-id")
        summary: dict[str, str] = next((each["summary"] for each in snapshots if each["snapshot-id"] == current), {})
        return int(summary.get(f"total-{name}", 0))

    def create_with_spark(self) -> None:
        workload, keys, session = self.workload, self.workload.key_columns, readers.spark()
        readers.add_catalog(session, self.name, self.catalog)
        table = f"{self.name}.{self.name}.{TABLE}"
        columns = {name: f"{kind} NOT NULL" if name in keys else kind for name, kind in workload.columns.items()}
        partitioning = f"PARTITIONED BY ({workload.partition_by})" if workload.partition_by else ""
        session.sql(f"CREATE NAMESPACE {self.name}.{self.name}")
        session.sql(f"""CREATE TABLE {table} ({ddl(columns, "STRUCT")}) USING iceberg {partitioning}
            TBLPROPERTIES ('format-version' = '2', 'write.parquet.compression-codec' = 'zstd')""")
        if keys:
            session.sql(f"ALTER TABLE {table} SET IDENTIFIER FIELDS {', '.join(keys)}")

    def check(self, expected: list[str], by_spark: bool = False) -> None:
        """Compare the table's totals. DuckDB is the quicker reader, but only Spark copes with equality deletes."""
        if by_spark:
            readers.spark().table(f"{self.name}.{self.name}.{TABLE}").createOrReplaceTempView(TABLE)
            found = list(map(str, readers.spark().sql(self.workload.totals_sql).collect()[0]))
        else:
            with readers.duck() as duck:
                found = workloads.totals(self.workload, f"FROM iceberg_scan('{self.metadata()[0]}')", duck)
        if found != expected:
            raise Failure(f"the table in {self.folder} is wrong: totals {found}, not {expected}")

    def remove(self) -> None:
        if self.workload.on_s3:
            requests.delete(self._resource, timeout=60)
            bucket = boto3.resource("s3", endpoint_url=S3).Bucket(BUCKET)
            bucket.objects.filter(Prefix=f"rest/{self.name}/").delete()
        shutil.rmtree(self.folder)


@contextmanager
def new_run(workload: Workload, topic: str, **settings: Any) -> Iterator[Run]:
    """Its folder stays behind if anything fails."""
    (HOME / "runs").mkdir(parents=True, exist_ok=True)
    run = Run(workload, topic, Path(tempfile.mkdtemp(prefix=workload.name, dir=HOME / "runs")), **settings)
    yield run
    run.remove()
