"""Messages from Confluent's own serializers land with the right values, and its deserializers read Frazil's."""

import base64
import json
import ssl
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from harness.registry import Registry
from harness.runner import CONSOLE, STREAMING

READERS = ["pyiceberg", "duckdb"]
EVOLVING = {"iceberg.table.schema-evolution-enabled": True}
NOON = datetime(2026, 6, 12, 12, 0, 0, 123456, tzinfo=UTC)


@pytest.fixture
def registry():
    with closing(Registry()) as server:
        yield server


def client(registry):
    return SchemaRegistryClient({"url": registry.url})


def of(topic, part=MessageField.VALUE):
    return SerializationContext(topic.name, part)


def framed(registry, name):
    return {"format": name, "schema_registry.url": registry.url}


def sink(topic):
    return {"plugin_name": "Kafka", "bootstrap.servers": topic.kafka.address, "topic": topic.name}


def record(name, **fields):
    typed = [{"name": field} | (kind if "default" in kind else {"type": kind}) for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": typed}


def produce_avro(registry, topic, schema, rows):
    serialize = AvroSerializer(client(registry), schema if isinstance(schema, Schema) else json.dumps(schema))
    topic.produce(serialize(row, of(topic)) for row in rows)


def values(topic, deserialize):
    return [deserialize(message.value(), of(topic)) for message in topic.consume()]


def test_avro_both_ways(frazil, kafka, table, registry):
    client(registry).register_schema("geo", Schema(json.dumps(record("shop.Geo", x="double")), "AVRO"))
    order = record(
        "shop.Order",
        id="long",
        total={"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "logicalType": "timestamp-micros"},
        state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
        places={"type": "array", "items": "Geo"},
        blob=["null", "bytes"],
    )
    row = {"id": 2**53 + 1, "total": Decimal("-12345678901234567890.123456789"), "day": date(1969, 12, 31), "at": NOON}
    rows = [row | {"state": "PAID", "places": [{"x": 0.1}], "blob": b"\0\xff"}]
    rows.insert(0, rows[0] | {"id": -1, "places": [], "blob": None})
    theirs, ours = kafka.topic(), kafka.topic()
    produce_avro(registry, theirs, Schema(json.dumps(order), "AVRO", [SchemaReference("shop.Geo", "geo", 1)]), rows)

    frazil.run(frazil.job(theirs.source() | framed(registry, "avro_confluent"), table.sink()))
    table.assert_rows(rows, by=READERS)

    frazil.run(frazil.job(table.source(), sink(ours) | framed(registry, "avro-confluent") | {"key_fields": ["id"]}))
    deserialize = AvroDeserializer(client(registry))
    assert values(ours, deserialize) == rows
    keys = [deserialize(message.key(), of(ours, MessageField.KEY)) for message in ours.consume()]
    assert keys == [{"id": row["id"]} for row in rows]
    assert f"{ours.name}-key" in registry.subjects


def test_a_new_version_mid_stream_evolves_the_table(frazil, kafka, table, registry):
    topic = kafka.topic()
    produce_avro(registry, topic, record("Order", id="int"), [{"id": 1}])
    job = frazil.start(
        frazil.job(topic.source() | framed(registry, "avro_confluent"), table.sink() | EVOLVING, STREAMING)
    )
    job.wait_for(lambda: table.count() == 1)

    produce_avro(registry, topic, record("Order", id="long", note=["null", "string"]), [{"id": 2**40, "note": "a"}])
    produce_avro(registry, topic, record("Order", id="int"), [{"id": 3}])
    job.wait_for(lambda: table.count() == 3)
    job.stop()
    table.assert_rows([{"id": 1, "note": None}, {"id": 2**40, "note": "a"}, {"id": 3, "note": None}], by=READERS)


GEO_TEXT = 'syntax = "proto3"; package shop; message Geo { double x = 1; }'
GEO_FILE = """name: "geo.proto" package: "shop" syntax: "proto3"
    message_type { name: "Geo" field { name: "x" number: 1 type: TYPE_DOUBLE } }"""
ORDER_TEXT = """syntax = "proto3"; package shop; import "geo.proto"; import "google/protobuf/timestamp.proto";
    message Unused {}
    message Order { sint64 id = 1; string note = 2; repeated Geo places = 3; google.protobuf.Timestamp at = 4; }"""
ORDER_FILE = """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["geo.proto", "google/protobuf/timestamp.proto"]
    message_type { name: "Unused" }
    message_type {
      name: "Order"
      field { name: "id" number: 1 type: TYPE_SINT64 }
      field { name: "note" number: 2 type: TYPE_STRING }
      field { name: "places" number: 3 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Geo" }
      field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    }"""


@pytest.mark.parametrize("served_as", ["text", "descriptor"])
def test_protobuf_both_ways(frazil, kafka, table, registry, served_as):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text, file in [(GEO_TEXT, GEO_FILE), (ORDER_TEXT, ORDER_FILE)]:
        descriptor = text_format.Parse(file, descriptor_pb2.FileDescriptorProto()).SerializeToString()
        added = pool.AddSerializedFile(descriptor)
        if served_as == "text":
            registry.descriptor_of_text[text] = base64.b64encode(added.serialized_pb).decode()
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    orders = [order(), order(id=2**53 + 1, note="é", places=[{"x": 0.1}], at=NOON)]
    theirs, ours = kafka.topic(), kafka.topic()
    serialize = ProtobufSerializer(order, client(registry))
    theirs.produce(serialize(message, of(theirs)) for message in orders)

    frazil.run(frazil.job(theirs.source() | framed(registry, "protobuf_confluent"), table.sink()))
    empty = {"id": 0, "note": "", "places": [], "at": None}
    table.assert_rows([empty, {"id": 2**53 + 1, "note": "é", "places": [{"x": 0.1}], "at": NOON}], by=READERS)

    options = {"schema_registry.subject": f"{theirs.name}-value", "protobuf_message_name": "Order"}
    frazil.run(frazil.job(table.source(), sink(ours) | framed(registry, "protobuf_confluent") | options))
    assert values(ours, ProtobufDeserializer(order, schema_registry_client=client(registry))) == orders


def test_json_schema_both_ways(frazil, kafka, table, registry):
    properties = {
        "id": {"type": "integer"},
        "day": {"type": "string", "format": "date"},
        "tags": {"type": ["array", "null"], "items": {"type": "string"}},
    }
    serialize = JSONSerializer(
        json.dumps({"title": "Order", "type": "object", "properties": properties}), client(registry)
    )
    rows = [{"id": 1, "day": "2026-06-12", "tags": None}, {"id": 2**53 + 1, "day": "1969-12-31", "tags": ["é"]}]
    theirs, ours = kafka.topic(), kafka.topic()
    theirs.produce(serialize(row, of(theirs)) for row in rows)

    frazil.run(frazil.job(theirs.source() | framed(registry, "json_confluent"), table.sink()))
    table.assert_rows([row | {"day": date.fromisoformat(row["day"])} for row in rows], by=READERS)

    frazil.run(frazil.job(table.source(), sink(ours) | framed(registry, "json_confluent")))
    assert values(ours, JSONDeserializer(None, schema_registry_client=client(registry))) == rows


def test_an_outage_is_waited_out_and_an_unknown_id_is_a_bad_record(frazil, kafka, registry):
    topic = kafka.topic()
    produce_avro(registry, topic, record("Order", id="int"), [{"id": 1}])
    topic.produce([b"\0\0\0\0\x63\x02"])
    registry.outage = 2

    source = topic.source({"id": "int"}) | framed(registry, "avro_confluent") | {"format_error_handle_way": "skip"}
    job = frazil.run(frazil.job(source, CONSOLE))
    assert (job.rows, registry.outage) == ([{"id": 1}], 0)
    assert "no schema with the id 99" in job.stderr


def test_a_secured_registry(frazil, kafka, registry, tmp_path):
    certificate, key, store = (str(tmp_path / name) for name in ("certificate.pem", "key.pem", "store.p12"))
    subject = ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"]
    for command in (
        ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *subject, "-keyout", key],
        ["pkcs12", "-export", "-in", certificate, "-inkey", key, "-passout", "pass:store-secret"],
    ):
        output = certificate if command[0] == "req" else store
        subprocess.run(["openssl", *command, "-out", output], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    topic = kafka.topic()
    produce_avro(registry, topic, record("Order", id="int"), [{"id": 1}])

    with closing(Registry(tls)) as secured:
        secured.schemas, secured.authorization = registry.schemas, f"Basic {base64.b64encode(b'ann:sesame').decode()}"

        def job(user_info, **files):
            options = {f"schema_registry.ssl.{name}": value for name, value in files.items()}
            source = topic.source({"id": "int"}) | framed(secured, "avro_confluent") | options
            return frazil.job(source | {"schema_registry.user_info": user_info}, CONSOLE)

        pem = {"ca_file": certificate, "certificate_file": certificate, "key_file": key}
        assert frazil.run(job("ann:sesame", **pem)).rows == [{"id": 1}]
        pkcs12 = {"ca_file": certificate, "keystore_file": store, "keystore_password": "store-secret"}
        assert frazil.run(job("ann:sesame", **pkcs12)).rows == [{"id": 1}]
        log = frazil.fails(job("ann:not-sesame", **pem))
        assert "401" in log and "sesame" not in log
        assert "certificate" in frazil.fails(job("ann:sesame"))


def test_null_empty_and_the_default_stay_three_values(frazil, kafka, table, registry):
    topic = kafka.topic()
    rows = [{"id": 1, "note": None}, {"id": 2, "note": ""}, {"id": 3, "note": "none"}]
    produce_avro(registry, topic, record("Order", id="int", note={"type": ["string", "null"], "default": "none"}), rows)

    frazil.run(frazil.job(topic.source() | framed(registry, "avro_confluent"), table.sink()))
    table.assert_rows(rows, by=READERS)


def test_another_case_matches_and_two_spellings_are_ambiguous(frazil, kafka):
    topic = kafka.topic()
    topic.produce([{"ORDER_ID": 5}, {"order_id": 1, "Order_Id": 2}])

    job = frazil.run(frazil.job(topic.source({"order_id": "int"}) | {"format_error_handle_way": "skip"}, CONSOLE))
    assert job.rows == [{"order_id": 5}]
    assert "ambiguous" in job.stderr and "Order_Id" in job.stderr


def test_numbers_are_exact_or_rejected(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce(['{"d":12345678901234567890.123456789,"n":9007199254740993}', '{"n":1.5}'])

    source = topic.source({"d": "decimal(38, 9)", "n": "bigint"}) | {"format_error_handle_way": "skip"}
    assert "1.5 would lose digits" in frazil.run(frazil.job(source, table.sink())).stderr
    table.assert_rows([{"d": Decimal("12345678901234567890.123456789"), "n": 9007199254740993}], READERS, "n")


@pytest.mark.parametrize("name", ["debezium_json", "debezium_avro_confluent"])
def test_an_update_with_no_old_row_and_a_tombstone_crash_nothing(frazil, kafka, table, registry, name):
    topic = kafka.topic()
    events = [
        {"op": "c", "before": None, "after": {"id": 1, "note": "a"}},
        {"op": "u", "before": None, "after": {"id": 1, "note": "b"}},
        {"op": "d", "before": {"id": 1, "note": None}, "after": None},
        None,
        {"op": "c", "before": None, "after": {"id": 2, "note": "c"}},
    ]
    if name == "debezium_json":
        topic.produce(events)
        source = topic.source({"id": "int", "note": "string"}) | {"format": name}
    else:
        row = record("Value", id="int", note=["null", "string"])
        envelope = record("Envelope", before=["null", row], after=["null", "Value"], op="string")
        produce_avro(registry, topic, envelope, events)
        source = topic.source() | framed(registry, name)

    frazil.run(frazil.job(source, table.sink(upsert="id")))
    table.assert_rows([{"id": 2, "note": "c"}], by=READERS)


def test_an_inferred_table_gains_columns(frazil, kafka, table):
    topic = kafka.topic()
    topic.produce([{"id": 1, "geo": {"x": 0.5}}])
    job = frazil.start(frazil.job(topic.source() | {"infer_schema": True}, table.sink() | EVOLVING, STREAMING))
    job.wait_for(lambda: table.count() == 1)

    topic.produce([{"id": 2, "geo": {"y": True}, "note": "a"}])
    job.wait_for(lambda: table.count() == 2)
    job.stop()
    first = {"id": 1, "geo": {"x": 0.5, "y": None}, "note": None}
    table.assert_rows([first, {"id": 2, "geo": {"x": None, "y": True}, "note": "a"}], by=READERS)


def test_a_field_that_the_schema_lacks_is_reported_once_and_counted(frazil, kafka):
    topic = kafka.topic()
    topic.produce({"id": n, "coupon": "x"} for n in range(7))

    log = frazil.run(frazil.job(topic.source({"id": "int"}), CONSOLE)).stderr
    assert log.count("a field `coupon`") == 1 and "`coupon` 7" in log
