"""Topics on the lab's broker."""

import json
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from confluent_kafka import Consumer, IsolationLevel, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from . import PATIENCE_SECONDS, Block, unique, wait_for


def encode(value: object) -> bytes | None:
    """None and bytes as they are, text as UTF-8, anything else as JSON."""
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


class Kafka:
    def __init__(self, address: str) -> None:
        self.address = address
        self._clients = ExitStack()
        self.admin = self._clients.enter_context(AdminClient({"bootstrap.servers": address}))
        self._topics: list[Topic] = []

    def topic(self, partitions: int = 1, config: dict[str, str] | None = None, name: str | None = None) -> "Topic":
        """A new topic, which is deleted after the test."""
        topic = self.adopt(Topic(self, name or unique("topic"), partitions, config or {}))
        topic.create()
        return topic

    def adopt(self, topic: "Topic") -> "Topic":
        """Have a topic deleted after the test, whoever creates it."""
        self._topics.append(topic)
        return topic

    def producer(self, **settings: Any) -> Producer:
        """`settings` are librdkafka's, with underscores for dots."""
        producer = Producer({"bootstrap.servers": self.address, "enable.idempotence": True} | _dotted(settings))
        self._clients.callback(_discard, producer)
        return producer

    def consumer(self, group: str = "tests", **settings: Any) -> "closing[Consumer]":
        own = {"bootstrap.servers": self.address, "group.id": group, "enable.auto.commit": False}
        return closing(Consumer(own | _dotted(settings)))

    def clean_up(self) -> None:
        present = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        if names := list({topic.name for topic in self._topics} & set(present)):
            for deletion in self.admin.delete_topics(names).values():
                deletion.result()

    def close(self) -> None:
        """A client that is left to the garbage collector goes on knocking once the broker has stopped."""
        self._clients.close()


class Topic:
    def __init__(self, kafka: Kafka, name: str, partitions: int, config: dict[str, str]) -> None:
        self.kafka, self.name, self.partitions, self.config = kafka, name, partitions, config
        self.group = unique("group")

    def source(self, fields: dict[str, Any] | None = None) -> Block:
        """A Kafka source that reads this topic from its beginning, with `self.group` as its consumer group."""
        return {
            "plugin_name": "Kafka",
            "bootstrap.servers": self.kafka.address,
            "topic": self.name,
            "consumer.group": self.group,
            "start_mode": "earliest",
            "schema": fields and {"fields": fields},
        }

    def produce(
        self, values: Iterable[object], partition: int | None = None, key: str | None = None, **message: Any
    ) -> None:
        """Send to one partition, or by the integer field `key` of each value, or else to each partition in turn.

        `message` goes to `Producer.produce` (timestamp, headers), where `message_key` stands for its `key`.
        """
        failures = []
        settings = {
            "bootstrap.servers": self.kafka.address,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            "batch.num.messages": 500,  # a job reads whole batches, so large ones would outrun its read limit
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        producer = Producer(settings)
        message["key"] = encode(message.pop("message_key", None))
        for index, value in enumerate(values):
            spread = value[key] if key and isinstance(value, dict) else index
            target = spread % self.partitions if partition is None else partition
            producer.produce(self.name, encode(value), partition=target, **message)
        unsent = producer.flush(PATIENCE_SECONDS)
        _discard(producer)
        assert unsent == 0 and not any(failures), failures

    def consume(self) -> list[Message]:
        """Every committed message, once no transaction is open: its marker comes a moment after its end."""
        wait_for(lambda: self._ends(IsolationLevel.READ_UNCOMMITTED) == self._ends(IsolationLevel.READ_COMMITTED))
        messages, ended = [], set[int | None]()
        with self.kafka.consumer(enable_partition_eof=True, fetch_wait_max_ms=10) as consumer:
            consumer.assign([TopicPartition(self.name, partition, -2) for partition in range(self.partitions)])
            while len(ended) < self.partitions:
                message = consumer.poll(PATIENCE_SECONDS)
                assert message is not None, f"{self.name} gave no message and no end"
                if not (error := message.error()):
                    messages.append(message)
                elif error.code() == error._PARTITION_EOF:
                    ended.add(message.partition())
                else:
                    raise KafkaException(error)
        return messages

    def await_end(self, offset: int, partition: int = 0) -> None:
        """A transaction's marker is written a moment after its producer hears that it has ended."""
        with self.kafka.consumer() as consumer:
            wait_for(lambda: consumer.get_watermark_offsets(TopicPartition(self.name, partition))[1] >= offset)

    def group_offsets(self) -> dict[int, int]:
        """What `self.group` has committed, by partition."""
        with self.kafka.consumer(self.group) as consumer:
            found = consumer.committed([TopicPartition(self.name, n) for n in range(self.partitions)], PATIENCE_SECONDS)
        return {entry.partition: entry.offset for entry in found if entry.offset >= 0}

    def set_group_offsets(self, offsets: dict[int, int]) -> None:
        with self.kafka.consumer(self.group) as consumer:
            entries = [TopicPartition(self.name, partition, offset) for partition, offset in offsets.items()]
            consumer.commit(offsets=entries, asynchronous=False)

    def delete_records(self, before: int, partition: int = 0) -> None:
        """Do what retention does."""
        for deletion in self.kafka.admin.delete_records([TopicPartition(self.name, partition, before)]).values():
            deletion.result()

    def grow(self, partitions: int) -> None:
        self.kafka.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self.partitions = partitions
        self._await_partitions(partitions)

    def create(self) -> None:
        kept = {"retention.ms": "-1"}  # or the broker would delete records with old timestamps, every five minutes
        wanted = NewTopic(self.name, self.partitions, 1, config=kept | self.config)
        self.kafka.admin.create_topics([wanted])[self.name].result()
        self._await_partitions(self.partitions)

    def delete(self) -> None:
        self.kafka.admin.delete_topics([self.name])[self.name].result()
        self._await_partitions(0)

    def _ends(self, isolation: IsolationLevel) -> list[int]:
        wanted = {TopicPartition(self.name, partition): OffsetSpec.latest() for partition in range(self.partitions)}
        return [
            end.result().offset for end in self.kafka.admin.list_offsets(wanted, isolation_level=isolation).values()
        ]

    def _await_partitions(self, count: int) -> None:
        def settled() -> bool:
            found = self.kafka.admin.list_topics(self.name, timeout=PATIENCE_SECONDS).topics[self.name]
            if sum(partition.leader >= 0 for partition in found.partitions.values()) != count:
                return False
            try:  # a leader is named before it has opened its log
                return count == 0 or bool(self._ends(IsolationLevel.READ_UNCOMMITTED))
            except KafkaException:
                return False

        wait_for(settled, f"{self.name} to have {count} partitions", every=0.02)


def _discard(producer: Producer) -> None:
    producer.purge()
    producer.close()


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    return {name if callable(value) else name.replace("_", "."): value for name, value in settings.items()}
