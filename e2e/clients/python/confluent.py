"""Drives confluent-kafka, and so librdkafka, as the README of the clients folder describes."""

import functools
import os
import select
import sys
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)


def fail_on(error: KafkaError | None, _message: Message | None = None) -> None:
    if error is not None:
        raise KafkaException(error)


def emit(*words: object) -> None:
    """Prints a line in one write, so that the client's own log cannot land in the middle of it."""
    texts = (word.decode() if isinstance(word, bytes) else str(word) for word in words)
    os.write(sys.stdout.fileno(), (" ".join(texts) + "\n").encode())


def producer_of(bootstrap: str, settings: dict[str, Any]) -> Producer:
    return Producer({"bootstrap.servers": bootstrap, **settings})


def input_ends(within: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within)[0])


def consumer_of(
    bootstrap: str, group: str, protocol: str = "classic", settings: dict[str, Any] | None = None
) -> Consumer:
    return Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "group.protocol": protocol,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            **(settings or {}),
        }
    )


def read(consumer: Consumer, topic: str, count: int) -> list[Message]:
    consumer.subscribe([topic])
    messages: list[Message] = []
    while len(messages) < count:
        messages += consumer.consume(count, timeout=0.1)
    for message in messages:
        fail_on(message.error())
    return messages


def produce(bootstrap: str, topic: str, count: str, *writers: str) -> None:
    for writer in writers:
        acks, codec = writer.split(":")
        settings = {"acks": acks, "compression.type": codec, "enable.idempotence": acks == "all"}
        producer = producer_of(bootstrap, settings)
        for n in range(int(count)):
            producer.produce(
                topic, key=writer, value=f"{n:0100}", headers={"n": str(n)}, on_delivery=fail_on
            )
        producer.flush()


def consume(bootstrap: str, topic: str, count: str, group: str, protocol: str) -> None:
    consumer = consumer_of(bootstrap, group, protocol)
    for message in read(consumer, topic, int(count)):
        emit(message.key(), message.value(), dict(message.headers() or [])["n"])
    consumer.commit(asynchronous=False)
    consumer.close()


def transact(bootstrap: str, topic: str, count: str, group: str, target: str) -> None:
    consumer = consumer_of(bootstrap, group)
    messages = read(consumer, topic, int(count))
    producer = producer_of(bootstrap, {"transactional.id": group})
    producer.init_transactions()
    for commit in (False, True):
        producer.begin_transaction()
        for message in messages:
            producer.produce(
                target, key=message.key(), value=message.value(), headers=message.headers()
            )
        producer.flush()
        if commit:
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()
        else:
            producer.abort_transaction()
    consumer.close()


def print_ack(sent: float, error: KafkaError | None, message: Message) -> None:
    fail_on(error)
    wait_ms = round((time.monotonic() - sent) * 1000)
    emit("acked", message.partition(), message.offset(), message.value(), wait_ms)


def print_arrivals(consumer: Consumer, timeout: float) -> int:
    messages = consumer.consume(1000, timeout)
    for message in messages:
        fail_on(message.error())
        emit("read", message.partition(), message.offset(), message.value())
    return len(messages)


def load(bootstrap: str, topic: str, rate: str = "1000", *settings: str) -> None:
    backoff = {"retry.backoff.ms": 20, "retry.backoff.max.ms": 100}
    given = dict(setting.split("=", 1) for setting in settings)
    producer = producer_of(bootstrap, {"enable.idempotence": True, **backoff, **given})
    # The client wants a group's name, but it joins none while it is assigned by hand.
    consumer = consumer_of(bootstrap, "load")
    partitions = producer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in partitions])
    written = seen = 0
    while not input_ends(1 / int(rate)):
        on_delivery = functools.partial(print_ack, time.monotonic())
        producer.produce(topic, key=str(written), value=str(written), on_delivery=on_delivery)
        written += 1
        producer.poll(0)
        seen += print_arrivals(consumer, 0)
    producer.flush()
    while seen < written:
        seen += print_arrivals(consumer, 0.1)
    consumer.close()


if __name__ == "__main__":
    actions: dict[str, Callable[..., None]] = {
        "produce": produce,
        "consume": consume,
        "transact": transact,
        "load": load,
    }
    actions[sys.argv[1]](*sys.argv[2:])
