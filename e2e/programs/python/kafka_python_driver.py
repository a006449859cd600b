"""Drives kafka-python."""

import json
import logging
from base64 import b64encode
from collections.abc import Iterable
from urllib.request import Request, urlopen

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.net.sasl.oauth import AbstractTokenProvider

from lines import (
    POLL_SECONDS,
    Driver,
    Json,
    Record,
    emit,
    emit_rebalance,
    emit_record,
    serve,
    transaction_calls,
)

ASSIGNORS = {"roundrobin": RoundRobinPartitionAssignor, "cooperative-sticky": CooperativeStickyAssignor}


def describe(failure: object) -> Json:
    return {"code": max(0, getattr(failure, "errno", None) or 0), "text": repr(failure)}


def open_producer(opening: Json) -> Driver:
    producer = KafkaProducer(**opening["settings"])

    def send(number: int, record: Record) -> None:
        future = producer.send(record.topic, record.value, record.key, record.headers, record.partition)
        future.add_callback(lambda written: emit("done", id=number, offset=written.offset))
        future.add_errback(lambda failure: emit("done", id=number, error=describe(failure)))

    return Driver(send=send, calls={**transaction_calls(producer, opening), "close": producer.close})


class Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        emit_rebalance("assigned", assigned)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        emit_rebalance("revoked", revoked)


def open_consumer(opening: Json) -> Driver:
    settings = opening["settings"]
    if assignor := settings.get("partition_assignment_strategy"):
        settings["partition_assignment_strategy"] = [ASSIGNORS[assignor]]
    consumer = KafkaConsumer(**settings)
    if opening["assign"]:
        consumer.assign([TopicPartition(p["topic"], p["partition"]) for p in opening["assign"]])
    else:
        consumer.subscribe(opening["topics"], listener=Listener())
        # A leader that has no metadata yet assigns nothing, and may never try again.
        for topic in opening["topics"]:
            consumer.partitions_for_topic(topic)

    def poll(room: int) -> int:
        most = min(room, consumer.config["max_poll_records"])
        polled = consumer.poll(timeout_ms=POLL_SECONDS * 1000, max_records=most)
        records = [r for partition in polled.values() for r in partition]
        for r in records:
            emit_record(Record(r.topic, r.partition, r.key, r.value, r.headers), r.offset)
        return len(records)

    def seek(topic: str, partition: int, offset: int) -> None:
        consumer.seek(TopicPartition(topic, partition), offset)

    return Driver(poll=poll, seek=seek, calls={"commit": consumer.commit, "close": consumer.close})


class Tokens(AbstractTokenProvider):
    """Fetches a token for each login. With no URL, the secret is the token."""

    def __init__(self, url: str | None, client_id: str, secret: str) -> None:
        self.url, self.client_id, self.secret = url, client_id, secret

    def token(self) -> str:
        if not self.url:
            return self.secret
        basic = b64encode(f"{self.client_id}:{self.secret}".encode()).decode()
        grant = Request(self.url, b"grant_type=client_credentials", {"Authorization": f"Basic {basic}"})
        with urlopen(grant) as answer:
            return str(json.load(answer)["access_token"])


def open_driver(opening: Json) -> Driver:
    settings = opening["settings"]
    if settings.get("sasl_mechanism") == "OAUTHBEARER":
        settings["sasl_oauth_token_provider"] = Tokens(
            settings.pop("token_url", None), settings["sasl_plain_username"], settings["sasl_plain_password"]
        )
    return (open_producer if opening["producer"] else open_consumer)(opening)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    serve(open_driver, describe)
