"""What Spark's SQL cannot do to a table, done through Iceberg's Java library in Spark's JVM."""

import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class JavaTable:
    def __init__(self, spark: "SparkSession", path: Path) -> None:
        jvm: Any = spark._jvm
        self.java = jvm
        self.iceberg = self.java.org.apache.iceberg
        self.table = self.iceberg.hadoop.HadoopTables().load(path.as_uri())
        self._gateway: Any = spark.sparkContext._gateway

    def add_column(self, name: str, kind: str) -> None:
        self.table.updateSchema().addColumn(name, self.iceberg.types.Types.fromPrimitiveString(kind)).commit()

    def add_column_with_default(self, name: str, kind: str, default: object) -> None:
        type_ = self.iceberg.types.Types.fromPrimitiveString(kind)
        self.table.updateSchema().addColumn(name, type_, self.iceberg.expressions.Literal.of(default)).commit()

    def delete_equal(self, rows: list[dict[str, object]], file_format: str = "parquet", **partition: object) -> None:
        """Commit an equality delete, as Flink does."""
        schema = self.table.schema().select(list(rows[0]))
        ids = self._gateway.new_array(self.java.int, len(rows[0]))
        for index, name in enumerate(rows[0]):
            ids[index] = schema.findField(name).fieldId()
        builder = self._writers().deleteFileFormat(self.iceberg.FileFormat.fromString(file_format))
        writers = builder.equalityFieldIds(ids).equalityDeleteRowSchema(schema).build()
        values = self._record(self.table.spec().partitionType(), partition) if partition else None
        writer = writers.newEqualityDeleteWriter(self._new_file(file_format), self.table.spec(), values)
        self._write(writer, schema, rows)
        self.table.newRowDelta().addDeletes(writer.toDeleteFile()).commit()

    def add_equality_deletes(self, file: Path, rows: int, column: str) -> None:
        """Commit a Parquet file that is already written as an equality delete."""
        ids = self._gateway.new_array(self.java.int, 1)
        ids[0] = self.table.schema().findField(column).fieldId()
        deletes = self.iceberg.FileMetadata.deleteFileBuilder(self.table.spec()).ofEqualityDeletes(ids)
        deletes = deletes.withPath(file.as_uri()).withFileSizeInBytes(file.stat().st_size).withRecordCount(rows)
        self.table.newRowDelta().addDeletes(deletes.build()).commit()

    def append(self, rows: list[dict[str, object]], file_format: str) -> None:
        """Append to a table with no partitions. The values are Java's."""
        writers = self._writers().dataFileFormat(self.iceberg.FileFormat.fromString(file_format)).build()
        writer = writers.newDataWriter(self._new_file(file_format), self.table.spec(), None)
        self._write(writer, self.table.schema(), rows)
        self.table.newAppend().appendFile(writer.toDataFile()).commit()

    def _writers(self) -> Any:
        return getattr(self.iceberg.data, "GenericFileWriterFactory$Builder")(self.table)

    def _new_file(self, file_format: str) -> Any:
        path = self.table.locationProvider().newDataLocation(f"{uuid.uuid4()}.{file_format}")
        return self.iceberg.encryption.EncryptedFiles.plainAsEncryptedOutput(self.table.io().newOutputFile(path))

    def _record(self, schema: Any, values: dict[str, object]) -> Any:
        record = self.iceberg.data.GenericRecord.create(schema)
        for name, value in values.items():
            record.setField(name, value)
        return record

    def _write(self, writer: Any, schema: Any, rows: Iterable[dict[str, object]]) -> None:
        for row in rows:
            writer.write(self._record(schema, row))
        writer.close()
