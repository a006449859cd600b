"""Drives librdkafka through confluent-kafka."""

import threading
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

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


def describe(failure: object) -> Json:
    if isinstance(failure, KafkaException):
        failure = failure.args[0]
    if isinstance(failure, KafkaError):
        # librdkafka's own errors have negative codes.
        return {"code": max(0, failure.code()), "text": f"{failure.name()}: {failure.str()}"}
    return {"code": 0, "text": repr(failure)}


def open_producer(opening: Json) -> Driver:
    producer = Producer(opening["settings"])

    def deliver_reports() -> None:
        while True:
            # A fatal error is raised here first, and each record's report follows it.
            with suppress(KafkaException):
                producer.poll(1)

    def send(number: int, record: Record) -> None:
        def done(failure: KafkaError | None, message: Message) -> None:
            emit("done", id=number, offset=message.offset(), error=describe(failure) if failure else None)

        producer.produce(
            record.topic, record.value, record.key, record.partition, on_delivery=done, headers=record.headers
        )

    threading.Thread(target=deliver_reports, daemon=True).start()
    return Driver(send=send, calls={**transaction_calls(producer, opening), "close": producer.flush})


def open_consumer(opening: Json) -> Driver:
    consumer = Consumer({**opening["settings"], "error_cb": lambda e: emit("error", error=describe(e))})
    if opening["assign"]:
        beginning = -2
        consumer.assign([TopicPartition(p["topic"], p["partition"], beginning) for p in opening["assign"]])
    else:
        consumer.subscribe(
            opening["topics"],
            on_assign=lambda _, partitions: emit_rebalance("assigned", partitions),
            on_revoke=lambda _, partitions: emit_rebalance("revoked", partitions),
        )

    def poll(_room: int) -> int:
        message = consumer.poll(POLL_SECONDS)
        if message is None:
            return 0
        if message.error():
            raise KafkaException(message.error())
        given = message.headers() or []
        headers = list(given.items() if isinstance(given, dict) else given)
        topic, partition = message.topic() or "", message.partition() or 0
        emit_record(Record(topic, partition, message.key(), message.value(), headers), message.offset())
        return 1

    def commit() -> None:
        try:
            consumer.commit(asynchronous=False)
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError._NO_OFFSET:
                raise

    def seek(topic: str, partition: int, offset: int) -> None:
        consumer.seek(TopicPartition(topic, partition, offset))

    return Driver(poll=poll, seek=seek, calls={"commit": commit, "close": consumer.close})


if __name__ == "__main__":
    serve(lambda opening: (open_producer if opening["producer"] else open_consumer)(opening), describe)
