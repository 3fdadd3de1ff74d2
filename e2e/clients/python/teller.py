"""A transactional application: it reads numbered requests in a group, and moves money for each.

`teller.py BOOTSTRAP NAME [COUNT]` prints `served REQUEST` after each commit. Its name is its
group and its transactional id. Without a count it runs until it is killed.
"""

import itertools
import sys
from collections.abc import Iterator

from confluent import consumer_of, emit, fail_on, producer_of
from confluent_kafka import KafkaException, Producer, TopicPartition

ACCOUNTS = 6
EAGER = {"linger.ms": 0, "retry.backoff.ms": 10, "reconnect.backoff.max.ms": 500}


def transfer(producer: Producer, name: str, request: int) -> None:
    """Writes `NAME REQUEST AMOUNT` to two accounts, each of which is a partition."""
    producer.begin_transaction()
    for side, amount in enumerate([-request - 1, request + 1]):
        account = (request + side) % ACCOUNTS
        producer.produce("accounts", value=f"{name} {request} {amount}", partition=account)
    producer.flush()


def serve(bootstrap: str, name: str) -> Iterator[int]:
    """One life of the application, from where its group is. It aborts a third of its attempts."""
    producer = producer_of(bootstrap, {"transactional.id": name, **EAGER})
    producer.init_transactions()
    producer.list_topics("accounts")
    consumer = consumer_of(bootstrap, name)
    consumer.assign([TopicPartition("requests", 0)])
    while message := consumer.poll():
        fail_on(message.error())
        request = message.offset() or 0
        if request % 2:
            transfer(producer, name, request)
            producer.abort_transaction()
        transfer(producer, name, request)
        position = [TopicPartition("requests", 0, request + 1)]
        producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata())
        producer.commit_transaction()
        yield request


def persevere(bootstrap: str, name: str) -> Iterator[int]:
    while True:
        try:
            yield from serve(bootstrap, name)
        except KafkaException as error:
            emit("restarted", error)


if __name__ == "__main__":
    count = int(sys.argv[3]) if sys.argv[3:] else None
    for served in itertools.islice(persevere(*sys.argv[1:3]), count):
        emit("served", served)
