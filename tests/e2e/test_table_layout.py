"""Partitions, files and statistics, as other engines rely on them."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlparse

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.records import ID, ids
from harness.tables import spark

FIELDS = {
    "id": "bigint",
    "n": "int",
    "flag": "boolean",
    "word": "string",
    "price": "decimal(9, 2)",
    "day": "date",
    "local": "timestamp",
    "instant": "timestamp_tz",
}
MOMENTS = [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(1970, 1, 1), datetime(2026, 6, 12, 13, 30)]
ROWS = [
    dict(zip(FIELDS, [id, n, n > 0, word, Decimal(price), at.date(), at, at.replace(tzinfo=UTC)], strict=True))
    for id, n, word, price, at in zip(
        [1, 2, 3], [-11, 0, 34], ["../a/b=c %", "", "冰晶🧊ice"], ["-0.05", "0.00", "14.20"], MOMENTS, strict=True
    )
] + [dict.fromkeys(FIELDS) | {"id": 4}]


def as_message(row):
    return {name: str(value) if isinstance(value, date | Decimal) else value for name, value in row.items()}


def data_files(table):
    return [urlparse(task.file.file_path).path for task in table.pyiceberg().scan().plan_files()]


@pytest.mark.parametrize(
    "keys",
    [
        "id, n, flag, word, price, day, local, instant",
        "year(day), year(local), years(instant)",
        "month(day), month(local), months(instant)",
        "day(day), day(local), days(instant)",
        "hour(local), hours(instant)",
        "bucket(id, 16), bucket(n, 7), bucket(word, 16), bucket(price, 16), bucket(day, 16), bucket(instant, 16)",
        "truncate(id, 2), truncate(n, 10), truncate(word, 3), truncate(price, 50)",
    ],
)
def test_partition_values_are_those_that_java_computes(frazil, kafka, table, keys):
    topic = kafka.topic()
    topic.produce(map(as_message, ROWS))
    frazil.run(frazil.job(topic.source(FIELDS), table.sink(partition=keys)))
    table.assert_rows(ROWS)

    twin, spark_keys = table.sibling(), re.sub(r"\((\w+), (\d+)\)", r"(\2, \1)", keys)
    ours = f"{{catalog}}.{table.namespace}.{table.name}"
    twin.spark_sql(f"CREATE TABLE {{table}} USING iceberg PARTITIONED BY ({spark_keys}) AS SELECT * FROM {ours}")
    query = "SELECT id, to_json(_partition) AS partition FROM {table} ORDER BY id"
    assert table.spark_sql(query) == twin.spark_sql(query)
    assert all(file.startswith(f"{table.path}/data/") and "/../" not in file for file in data_files(table))


def test_a_wrong_partition_key_creates_no_table(frazil, kafka, table):
    log = frazil.fails(frazil.job(kafka.topic().source(FIELDS), table.sink(partition="hour(word)")))

    assert "hour" in log and "word" in log and not table.exists()


def test_partition_columns_whose_names_avro_forbids(frazil, kafka, table):
    row = {"id": 1, "1st": "a", "user-id": "b", "geo.city": "c"}
    for _ in range(2):  # the second job reads the first one's manifests
        topic = kafka.topic()
        topic.produce([row])
        fields = dict.fromkeys(row, "string") | ID
        frazil.run(frazil.job(topic.source(fields), table.sink(upsert="id", partition="1st,user-id,geo.city")))

    for manifest in (file for file in table.metadata_files() if file.suffix == ".avro"):
        with manifest.open("rb") as opened:
            names = re.findall(r'"name": ?"([^"]*)"', fastavro.reader(opened).metadata["avro.schema"])
        assert names and all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in names)
    assert [field.name for field in table.pyiceberg().spec().fields] == ["1st", "user-id", "geo.city"]
    table.assert_rows([row])


def test_the_layout_is_that_of_a_java_hadoop_table(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([{"id": 1, "region": "eu"}])
    frazil.run(frazil.job(topic.source(ID | {"region": "string"}), table.sink(partition="region")))

    hint = (table.path / "metadata" / "version-hint.text").read_text()
    assert max(table.path.glob("metadata/v*.metadata.json")).name == f"v{hint}.metadata.json"
    assert table.metadata()["format-version"] == 2
    [file] = table.path.glob("data/region=eu/*.parquet")
    assert [field.metadata[b"PARQUET:field_id"] for field in pq.read_schema(file)] == [b"1", b"2"]
    assert pq.read_metadata(file).row_group(0).column(0).compression == "ZSTD"


def test_bounds_cover_every_row_group(frazil, kafka, table):
    topic = kafka.topic()
    numbers = [n for low, high in [(1, 10), (900, 910), (50, 60)] for n in [*range(low, high + 1)] * 300]
    topic.produce({"id": number, "serial": serial} for serial, number in enumerate(numbers))
    small_groups = {"iceberg.table.write-props": {"write.parquet.row-group-size-bytes": "8192"}}
    frazil.run(
        frazil.job(
            topic.source(ID | {"serial": "bigint"}),
            table.sink() | small_groups,
            {"checkpoint.interval": 600_000, "job.threads": 1},
        )
    )

    [file] = data_files(table)
    assert pq.read_metadata(file).num_row_groups >= 3
    [metrics] = table.pyiceberg().inspect.files()["readable_metrics"].to_pylist()
    assert (metrics["id"]["lower_bound"], metrics["id"]["upper_bound"]) == (1, 910)
    assert table.spark_sql("SELECT count(*) AS n FROM {table} WHERE id = 905") == [{"n": 300}]


def test_bounds_of_long_text_and_nan_hide_no_row(frazil, kafka, table):
    topic = kafka.topic()
    texts = ["a" * 100, "é" * 40 + "\U0010ffff" * 40]
    topic.produce([{"id": 1, "text": texts[0], "x": "NaN"}, {"id": 2, "text": texts[1], "x": -0.5}])
    frazil.run(frazil.job(topic.source(ID | {"text": "string", "x": "double"}), table.sink()))

    for condition in [*(f"text = '{text}'" for text in texts), "x IS NAN", "x < 0"]:
        assert table.pyiceberg().scan(row_filter=condition).to_arrow().num_rows == 1, condition


def test_the_source_applies_another_writers_equality_delete(frazil, kafka, table):
    topic = kafka.topic()
    rows = [{"id": 1, "word": "x"}, {"id": 2, "word": None}, {"id": 3, "word": "y"}]
    topic.produce(rows)
    frazil.run(frazil.job(topic.source(ID | {"word": "string"}), table.sink()))
    path = table.path / "data" / "deletes.parquet"
    schema = pa.schema([pa.field("word", pa.string(), metadata={"PARQUET:field_id": "2"})])
    pq.write_table(pa.table({"word": ["x"]}, schema), path)

    gateway = spark().sparkContext._gateway
    iceberg = gateway.jvm.org.apache.iceberg
    loaded, field_ids = iceberg.hadoop.HadoopTables().load(str(table.path)), gateway.new_array(gateway.jvm.int, 1)
    field_ids[0] = 2
    file = iceberg.FileMetadata.deleteFileBuilder(loaded.spec()).ofEqualityDeletes(field_ids).withPath(path.as_uri())
    loaded.newRowDelta().addDeletes(file.withFileSizeInBytes(path.stat().st_size).withRecordCount(1).build()).commit()

    assert sorted(frazil.read(table.source()), key=str) == rows[1:]


def test_appends_to_a_table_that_spark_created(frazil, kafka, table):
    table.spark_sql("CREATE TABLE {table} (note STRING, id BIGINT) USING iceberg PARTITIONED BY (bucket(4, id))")
    topic = kafka.topic()
    topic.produce(ids(20))
    frazil.run(frazil.job(topic.source({"id": "int"}), table.sink()))
    table.spark_sql("INSERT INTO {table} VALUES (NULL, 20)")

    table.assert_rows({"note": None, "id": n} for n in range(21))
