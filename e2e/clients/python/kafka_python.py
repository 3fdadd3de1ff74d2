"""Drives kafka-python, as the README of the clients folder describes."""

import sys
from collections.abc import Callable
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition


def read(bootstrap: str, topic: str, count: int, group: str) -> tuple[KafkaConsumer, list[Any]]:
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap.split(","),
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    return consumer, [next(consumer) for _ in range(count)]


def produce(bootstrap: str, topic: str, count: str, *writers: str) -> None:
    for writer in writers:
        acks, codec = writer.split(":")
        with KafkaProducer(
            bootstrap_servers=bootstrap.split(","),
            acks=acks if acks == "all" else int(acks),
            enable_idempotence=acks == "all",
            compression_type=None if codec == "none" else codec,
        ) as producer:
            sent = [
                producer.send(topic, b"%0100d" % n, writer.encode(), [("n", b"%d" % n)])
                for n in range(int(count))
            ]
            for send in sent:
                send.get()


def consume(bootstrap: str, topic: str, count: str, group: str, _protocol: str) -> None:
    consumer, records = read(bootstrap, topic, int(count), group)
    for record in records:
        print(record.key.decode(), record.value.decode(), dict(record.headers)["n"].decode())
    consumer.commit()
    consumer.close()


def transact(bootstrap: str, topic: str, count: str, group: str, target: str) -> None:
    consumer, records = read(bootstrap, topic, int(count), group)
    offsets = {
        TopicPartition(topic, record.partition): OffsetAndMetadata(record.offset + 1, "", -1)
        for record in records
    }
    with KafkaProducer(bootstrap_servers=bootstrap.split(","), transactional_id=group) as producer:
        producer.init_transactions()
        for commit in (False, True):
            producer.begin_transaction()
            for record in records:
                producer.send(target, record.value, record.key, record.headers)
            producer.flush()
            if commit:
                producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
                producer.commit_transaction()
            else:
                producer.abort_transaction()
    consumer.close()


if __name__ == "__main__":
    actions: dict[str, Callable[..., None]] = {
        "produce": produce,
        "consume": consume,
        "transact": transact,
    }
    actions[sys.argv[1]](*sys.argv[2:])
