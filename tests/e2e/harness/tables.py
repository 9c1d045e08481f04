"""Tables of a Hadoop catalog on local disk, as engines that we did not write see them."""

import json
import re
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from pyiceberg.table import StaticTable

from labkit import readers

from . import Block, Row, unique, wait_for

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

READERS = ("pyiceberg", "duckdb", "spark")
CONFLICT = re.compile(r"org\.apache\.iceberg\.exceptions\.\w*(Validation|CommitFailed)Exception.*")


@cache
def spark() -> "SparkSession":
    """The one Spark of the test session. It starts on first use, which takes a while."""
    return readers.spark()


def spark_sql(statement: str) -> Any:
    """Runs the statement again for as long as it loses to another writer, in which case it has changed nothing.

    Even a job with no new records is such a writer, since it compacts its table after its last commit.
    """

    def attempt() -> list[Any]:
        try:
            return [spark().sql(statement)]
        except Exception as error:
            if not (conflict := CONFLICT.search(str(error))):
                raise
            print("Spark tries again:", conflict[0][:300])
            return []

    return wait_for(attempt, f"Spark to commit: {statement}")[0]


@cache
def duck() -> duckdb.DuckDBPyConnection:
    connection = readers.duck()
    connection.sql("SET TimeZone = 'UTC'")
    return connection


class Table:
    """A table's place. Frazil, or `spark_sql("CREATE TABLE {table} ... USING iceberg")`, creates it."""

    def __init__(self, warehouse: Path, name: str | None = None, namespace: str = "lake") -> None:
        self.warehouse, self.namespace, self.name = warehouse, namespace, name or unique("table")
        self.path = warehouse / namespace / self.name
        self._spark_catalog = f"c{uuid.uuid5(uuid.NAMESPACE_URL, warehouse.as_uri()).hex}"

    def sibling(self, name: str | None = None) -> "Table":
        return Table(self.warehouse, name, self.namespace)

    def source(self) -> Block:
        catalog = {"type": "hadoop", "warehouse": self.warehouse.as_uri()}
        return {
            "plugin_name": "Iceberg",
            "namespace": self.namespace,
            "table": self.name,
            "iceberg.catalog.config": catalog,
        }

    def sink(self, upsert: str | None = None, partition: str | None = None) -> Block:
        """An Iceberg sink. `upsert` and `partition` are its primary keys and partition keys."""
        return self.source() | {
            "iceberg.table.primary-keys": upsert,
            "iceberg.table.upsert-mode-enabled": True if upsert else None,
            "iceberg.table.partition-keys": partition,
        }

    def metadata_files(self) -> frozenset[Path]:
        return frozenset(self.path.glob("metadata/*"))

    def exists(self) -> bool:
        return any(self.path.glob("metadata/v*.metadata.json"))

    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(readers.newest_metadata(self.path).read_text()))

    def rewrite_metadata(self, metadata: dict[str, Any]) -> None:
        """Commit a version that no engine at hand can make."""
        version = int(readers.newest_metadata(self.path).name[1:].partition(".")[0]) + 1
        (self.path / "metadata" / f"v{version}.metadata.json").write_text(json.dumps(metadata))

    def snapshots(self) -> list[dict[str, Any]]:
        """Oldest first; none if there is no table yet."""
        found = self.metadata().get("snapshots", []) if self.exists() else []
        return sorted(found, key=lambda snapshot: (snapshot.get("sequence-number", 0), snapshot["timestamp-ms"]))

    def count(self) -> int:
        """The number of rows by the newest snapshot's summary: cheap enough to wait on, but no proof."""
        summary = snapshots[-1]["summary"] if (snapshots := self.snapshots()) else {}
        return int(summary.get("total-records", 0)) - int(summary.get("total-position-deletes", 0))

    def pyiceberg(self) -> StaticTable:
        return readers.pyiceberg_table(self.path)

    def rows(self, reader: str = "pyiceberg", order_by: str = "id") -> list[Row]:
        """Every row as one of `READERS` gives it; none if there is no table yet."""
        if not self.exists():
            return []
        read = {
            "pyiceberg": lambda: self.pyiceberg().scan().to_arrow(),
            "duckdb": lambda: self.duckdb_sql("SELECT * FROM {table}").to_arrow_table(),
            "spark": lambda: self._spark("SELECT * FROM {table}").toArrow(),
        }
        return list(read[reader]().sort_by(order_by).to_pylist())

    def column(self, name: str = "id") -> list[Any]:
        """A column's values in ascending order."""
        return [row[name] for row in self.rows(order_by=name)]

    def assert_rows(self, expected: Iterable[Row], by: Iterable[str] = READERS, order_by: str = "id") -> None:
        wanted = sorted(expected, key=lambda row: row[order_by])
        for reader in by:
            found = self.rows(reader, order_by)
            differing = next(((a, b) for a, b in zip(found, wanted, strict=False) if a != b), None)
            assert (len(found), differing) == (len(wanted), None), f"{reader}: {len(found)} rows; {differing}"

    def duckdb_sql(self, query: str) -> duckdb.DuckDBPyRelation:
        """`{table}` in the query stands for this table."""
        return duck().sql(query.replace("{table}", f"iceberg_scan('{readers.newest_metadata(self.path)}')"))

    def spark_sql(self, statement: str) -> list[Row]:
        """`{table}` in the statement stands for this table, and `{catalog}` for its catalog."""
        return [row.asDict(recursive=True) for row in self._spark(statement).collect()]

    def _spark(self, statement: str) -> Any:
        readers.add_hadoop_catalog(spark(), self._spark_catalog, self.warehouse)
        statement = statement.replace("{table}", f"{{catalog}}.`{self.namespace}`.`{self.name}`")
        return spark_sql(statement.replace("{catalog}", self._spark_catalog))
