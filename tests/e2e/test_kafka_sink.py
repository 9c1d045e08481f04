"""The Kafka sink, read back by Confluent's client and compared with Java's producer."""

import json
import random
import signal
import subprocess
import time

import pytest
from confluent_kafka import TopicPartition

from harness import Block, unique
from harness.kafka import Topic
from harness.runner import STREAMING
from labkit.services import kafka_tool

EXACTLY_ONCE = {"semantics": "EXACTLY_ONCE"}


@pytest.fixture(autouse=True)
def delete_positions_topics(kafka):
    yield
    for topic in list(kafka._topics):
        kafka._topics.append(Topic(kafka, f"frazil-positions-{topic.name}", 1, {}))


def sink(topic: Topic) -> Block:
    return {"plugin_name": "Kafka", "bootstrap.servers": topic.kafka.address, "topic": topic.name}


def ids(topic: Topic) -> list[int]:
    return sorted(json.loads(message.value())["id"] for message in topic.consume())


def log_end(topic: Topic) -> int:
    """The end of partition 0, open transactions included."""
    with topic.kafka.consumer(isolation_level="read_uncommitted") as consumer:
        return consumer.get_watermark_offsets(TopicPartition(topic.name, 0))[1]


def test_keys_fall_on_the_same_partitions_as_with_java(frazil, kafka):
    keys = [f"{'ключ' * (n % 3)}{'k' * (n % 5)}{n}" for n in range(300)]
    source, ours, javas = kafka.topic(), kafka.topic(partitions=7), kafka.topic(partitions=7)
    source.produce({"name": key} for key in keys)
    frazil.run(frazil.job(source.source({"name": "string"}), sink(ours) | {"key_fields": "name", "key_format": "raw"}))

    arguments = ["--bootstrap-server", kafka.address, "--topic", javas.name, "--property", "parse.key=true"]
    lines = "".join(f"{key}\tvalue\n" for key in keys).encode()
    subprocess.run(kafka_tool("org.apache.kafka.tools.ConsoleProducer", *arguments), input=lines, check=True)
    found, expected = ({m.key().decode(): m.partition() for m in topic.consume()} for topic in (ours, javas))
    assert found == expected and set(found) == set(keys)


def test_keys_headers_timestamps_and_a_topic_for_each_row(frazil, kafka):
    prefix = unique("by")
    source, east, west = kafka.topic(), kafka.topic(name=f"{prefix}-east"), kafka.topic(name=f"{prefix}-west")
    at = "2026-03-01T10:00:00.123Z"
    source.produce(
        {"id": n, "side": side, "trace": f"t{n}", "at": at} for n, side in enumerate(["east", "west", "east"])
    )
    options = {
        "topic": prefix + "-${side}",
        "partition_key_fields": ["id"],
        "kafka_headers_fields": ["trace"],
        "metadata_columns": {"at": "timestamp"},
    }
    fields = {"id": "int", "side": "string", "trace": "string", "at": "timestamp_tz"}
    frazil.run(frazil.job(source.source(fields), sink(east) | options))
    assert ids(east) == [0, 2]
    (message,) = west.consume()
    assert (message.key(), message.value()) == (b'{"id":1}', b'{"id":1,"side":"west"}')
    assert (message.headers(), message.timestamp()[1]) == ([("trace", b"t1")], 1772359200123)


def test_native_copies_messages_whole(frazil, kafka):
    source, copy = kafka.topic(partitions=3), kafka.topic(partitions=3)
    source.produce([b"\xff\x00", None, b""], headers=[("a", b"1"), ("b", None)], message_key=b"")
    source.produce([b"x" * 900_000], partition=1)
    frazil.run(frazil.job(source.source() | {"format": "NATIVE"}, sink(copy) | {"format": "NATIVE"}))

    def whole(topic: Topic) -> dict:
        return {(m.partition(), m.offset()): (m.key(), m.value(), m.headers(), m.timestamp()) for m in topic.consume()}

    assert whole(copy) == whole(source) and len(whole(copy)) == 4


def test_a_changelog_goes_from_topic_to_topic(frazil, kafka):
    source, copy = kafka.topic(), kafka.topic()
    for key, value in [(1, {"name": "a"}), (2, {"name": "b"}), (1, None)]:
        source.produce([value], message_key={"id": key})
    changelog = {"upsert": True, "value_fields_include": "EXCEPT_KEY"}
    reading = source.source({"id": "int", "name": "string"}) | changelog | {"key_fields": "id"}
    frazil.run(frazil.job(reading, sink(copy) | changelog))
    expected = [(b'{"id":1}', b'{"name":"a"}'), (b'{"id":2}', b'{"name":"b"}'), (b'{"id":1}', None)]
    assert [(message.key(), message.value()) for message in copy.consume()] == expected


def test_a_message_that_the_broker_refuses_fails_the_job(frazil, kafka):
    source, small = kafka.topic(), kafka.topic(config={"max.message.bytes": "500"})
    source.produce([{"text": "x" * 2000}])
    for semantics in ("AT_LEAST_ONCE", "EXACTLY_ONCE"):
        log = frazil.fails(frazil.job(source.source({"text": "string"}), sink(small) | {"semantics": semantics}))
        assert "was not delivered" in log and "max.message.bytes" in log
    assert source.group_offsets() == {}


def test_a_missing_topic_is_found_by_check(frazil, kafka):
    source, target = kafka.topic(), kafka.topic()
    job = frazil.job(source.source({"id": "int"}), sink(target) | {"topic": target.name + "x"})
    assert f"did you mean `{target.name}`" in frazil("check", "-c", job, "--connect", status=1).stderr


def test_kafka_to_kafka_is_exactly_once_under_sigkill(frazil, kafka):
    source, target = kafka.topic(partitions=4), kafka.topic(partitions=3)
    writing, count = sink(target) | EXACTLY_ONCE | {"key_fields": "id"}, 0
    job = frazil.job(source.source({"id": "int"}), writing, STREAMING)
    chance = random.Random(5)
    # Every fifth run never commits, so that some kills land inside a transaction however slow the machine is.
    stuck = frazil.job(source.source({"id": "int"}), writing, STREAMING | {"checkpoint.interval": 600_000})
    for run in range(20):
        source.produce({"id": n} for n in range(count, count + 3000))
        count += 3000
        before, process = log_end(target), frazil.start(job if run % 5 else stuck)
        process.wait_for(lambda before=before: log_end(target) > before + 1, every=0.005)
        time.sleep(chance.uniform(0, 0.25))
        process.stop(signal.SIGKILL, status=-signal.SIGKILL)
    frazil.run(frazil.job(source.source({"id": "int"}), writing))
    assert ids(target) == list(range(count))
    with kafka.consumer(isolation_level="read_uncommitted") as consumer:
        written = sum(consumer.get_watermark_offsets(TopicPartition(target.name, n))[1] for n in range(3))
    assert written > count + 3000, "no kill landed inside a transaction"


def test_a_second_process_takes_over_but_a_check_does_not(frazil, kafka):
    source, target = kafka.topic(), kafka.topic()
    job = frazil.job(source.source({"id": "int"}), sink(target) | EXACTLY_ONCE, STREAMING)
    first = frazil.start(job)
    source.produce([{"id": 0}])
    first.wait_for(lambda: ids(target) == [0])
    frazil("check", "-c", job, "--connect")
    source.produce([{"id": 1}])
    first.wait_for(lambda: ids(target) == [0, 1])

    second = frazil.start(job)
    second.wait_for_log(source.name)
    source.produce([{"id": 2}])
    assert "another process has taken over" in first.wait(1).stderr
    second.wait_for(lambda: len(ids(target)) >= 3)
    second.stop()
    assert ids(target) == [0, 1, 2]


def test_a_failed_job_leaves_no_transaction_open(frazil, kafka):
    source, target = kafka.topic(), kafka.topic()
    source.produce([{"id": 0}])
    slow = STREAMING | {"checkpoint.interval": 600_000}
    job = frazil.start(frazil.job(source.source({"id": "int"}), sink(target) | EXACTLY_ONCE, slow))
    job.wait_for(lambda: log_end(target) > 0)
    source.produce(["{"])
    job.wait(1)
    target.produce([{"id": 7}])
    assert ids(target) == [7]
