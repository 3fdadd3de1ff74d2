"""The `copy` and `follow` actions on librdkafka, as the README of the clients folder describes."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from confluent import consumer_of, emit, fail_on, input_ends, producer_of
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

NAME = "librdkafka"
ABORT_EVERY = 5
TARGET_PARTITIONS = 3
IMPATIENT = {"socket.timeout.ms": 3000, "reconnect.backoff.max.ms": 1000}


def gather(consumer: Consumer, batch: list[Message]) -> None:
    until = time.monotonic() + 0.1
    while (left := until - time.monotonic()) > 0 and (message := consumer.poll(left)):
        fail_on(message.error())
        batch.append(message)


def crash() -> None:
    emit("restarted", "after it waited too long to send its offsets")
    os.execv(sys.executable, sys.orig_argv)


def send_offsets(producer: Producer, consumer: Consumer) -> None:
    """librdkafka waits for ever, whatever the timeout, once the group's coordinator has dropped out
    of the metadata. So this ends the program, as an application's supervisor would."""
    watchdog = threading.Timer(5, crash)
    watchdog.start()
    try:
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
    finally:
        watchdog.cancel()


def transact(
    producer: Producer, consumer: Consumer, batch: list[Message], target: str, serial: int
) -> None:
    """Empties the batch if it commits."""
    name = f"{NAME}-{serial}"
    emit("began", name, len(batch))
    producer.begin_transaction()
    for message in batch:
        number = int(message.value() or b"")
        value = f"{message.partition()} {number} {name}"
        producer.produce(target, value=value, partition=number % TARGET_PARTITIONS)
    send_offsets(producer, consumer)
    producer.flush()
    if serial % ABORT_EVERY:
        producer.commit_transaction()
        emit("committed", name)
        batch.clear()
    else:
        emit("aborted", name)
        producer.abort_transaction()


def live(bootstrap: str, topic: str, group: str, target: str, serials: Iterator[int]) -> None:
    """One life of the application. The next one's start settles what this one leaves open."""
    producer = producer_of(bootstrap, {"transactional.id": NAME, **IMPATIENT})
    producer.init_transactions()
    session = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}
    consumer = consumer_of(bootstrap, group, settings={**session, **IMPATIENT})
    batch: list[Message] = []
    try:
        # The next owner, be it this one, reads again from the committed offsets.
        consumer.subscribe([topic], on_revoke=lambda _consumer, _partitions: batch.clear())
        while not input_ends(0):
            gather(consumer, batch)
            if batch:
                transact(producer, consumer, batch, target, next(serials))
    finally:
        consumer.close()


def copy(bootstrap: str, topic: str, group: str, target: str) -> None:
    # Names must differ from those of any earlier run of the program.
    serials = itertools.count(round(time.monotonic() * 1000))
    while not input_ends(0):
        try:
            live(bootstrap, topic, group, target, serials)
        except KafkaException as error:
            emit("restarted", error)


def follow(bootstrap: str, topic: str) -> None:
    consumer = consumer_of(
        bootstrap, "follow", settings={"enable.partition.eof": True, **IMPATIENT}
    )
    reached = dict.fromkeys(consumer.list_topics(topic).topics[topic].partitions, 0)
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in reached])

    def print_arrivals() -> None:
        for message in consumer.consume(1000, 0.1):
            error = message.error()
            if error is not None and error.code() == KafkaError._PARTITION_EOF:
                reached[message.partition() or 0] = message.offset() or 0
            else:
                fail_on(error)
                emit("read", message.partition(), message.offset(), message.value())

    while not input_ends(0):
        print_arrivals()
    ends: dict[int, int] = {}
    while not ends:
        try:
            ends = {i: consumer.get_watermark_offsets(TopicPartition(topic, i))[1] for i in reached}
        except KafkaException as error:
            # This call, unlike a fetch, does not follow a leader that has moved.
            emit("asking again for the ends after", error)
            print_arrivals()
    while any(reached[index] < end for index, end in ends.items()):
        print_arrivals()
    consumer.close()


if __name__ == "__main__":
    actions: dict[str, Callable[..., None]] = {"copy": copy, "follow": follow}
    actions[sys.argv[1]](*sys.argv[2:])
