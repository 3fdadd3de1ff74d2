"""Logs in with one of the Python clients, as the README of the clients folder describes."""

import sys
from pathlib import Path
from typing import Any

import confluent_kafka
import kafka


def librdkafka(bootstrap: str, topic: str, files: Path, password: str | None) -> bytes:
    settings: dict[str, Any] = {
        "bootstrap.servers": bootstrap,
        "ssl.ca.location": str(files / "ca.crt"),
    }
    if password:
        settings["security.protocol"] = "SASL_SSL"
        settings["sasl.mechanism"] = "SCRAM-SHA-512"
        settings["sasl.username"] = "shop"
        settings["sasl.password"] = password
    else:
        settings["security.protocol"] = "SSL"
        settings["ssl.certificate.location"] = str(files / "tls.crt")
        settings["ssl.key.location"] = str(files / "tls.key")
    producer = confluent_kafka.Producer({**settings, "enable.idempotence": True})
    producer.produce(topic, topic.encode())
    producer.flush()
    consumer = confluent_kafka.Consumer(
        {
            **settings,
            "group.id": topic,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
        }
    )
    consumer.subscribe([topic])
    value = consumer.consume(1)[0].value()
    consumer.close()
    return value or b""


def kafka_python(bootstrap: str, topic: str, files: Path, password: str | None) -> bytes:
    settings: dict[str, Any] = {
        "bootstrap_servers": bootstrap.split(","),
        "ssl_cafile": str(files / "ca.crt"),
    }
    if password:
        settings["security_protocol"] = "SASL_SSL"
        settings["sasl_mechanism"] = "SCRAM-SHA-256"
        settings["sasl_plain_username"] = "shop"
        settings["sasl_plain_password"] = password
    else:
        settings["security_protocol"] = "SSL"
        settings["ssl_certfile"] = str(files / "tls.crt")
        settings["ssl_keyfile"] = str(files / "tls.key")
    with kafka.KafkaProducer(**settings) as producer:
        producer.send(topic, topic.encode()).get()
    consumer = kafka.KafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **settings)
    value: bytes = next(consumer).value
    consumer.close()
    return value


if __name__ == "__main__":
    client = {"librdkafka": librdkafka, "kafka-python": kafka_python}[sys.argv[1]]
    password = sys.stdin.read() or None
    print(client(sys.argv[2], sys.argv[3], Path(sys.argv[4]), password).decode())
