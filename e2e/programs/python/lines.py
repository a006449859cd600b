"""The JSON lines that a driver trades with the tests. See e2e/client for their meaning."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

POLL_SECONDS = 0.1
PAUSE_AFTER_ERROR_SECONDS = 0.5

Json = dict[str, Any]
_output = threading.Lock()


class TopicPartition(Protocol):
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...


class Transactional(Protocol):
    def init_transactions(self) -> None: ...
    def begin_transaction(self) -> None: ...
    def commit_transaction(self) -> None: ...
    def abort_transaction(self) -> None: ...


@dataclass
class Record:
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, Any]]


@dataclass
class Driver:
    """What an open client can do. A producer has send, and a consumer has poll and seek."""

    calls: Mapping[str, Callable[[], object]] = field(default_factory=dict)
    send: Callable[[int, Record], None] | None = None
    # It is told the most records to take, and says how many it took.
    poll: Callable[[int], int] | None = None
    seek: Callable[[str, int, int], None] | None = None


def transaction_calls(producer: Transactional, opening: Json) -> dict[str, Callable[[], None]]:
    """Readies a producer for transactions, if it is to have them."""
    if not opening["transactional"]:
        return {}
    producer.init_transactions()
    return {
        "begin": producer.begin_transaction,
        "commit": producer.commit_transaction,
        "abort": producer.abort_transaction,
    }


def emit(kind: str, **fields: object) -> None:
    with _output:
        print(json.dumps({"type": kind, **fields}), flush=True)


def emit_rebalance(kind: str, partitions: Iterable[TopicPartition]) -> None:
    emit(kind, partitions=[{"topic": p.topic, "partition": p.partition} for p in partitions])


def emit_record(record: Record, offset: int | None) -> None:
    def text(data: bytes | None) -> str:
        return (data or b"").decode(errors="replace")

    emit(
        "record",
        record={
            "topic": record.topic,
            "partition": record.partition,
            "offset": offset,
            "key": text(record.key),
            "value": text(record.value),
            "tombstone": record.value is None,
            "headers": [{"key": key, "value": text(value)} for key, value in record.headers],
        },
    )


def _parse_record(given: Json) -> Record:
    return Record(
        topic=given["topic"],
        partition=given["partition"],
        key=given["key"].encode() or None,
        value=None if given["tombstone"] else given["value"].encode(),
        headers=[(header["key"], header["value"].encode()) for header in given.get("headers", [])],
    )


def _read(lines: queue.Queue[Json]) -> None:
    for line in sys.stdin:
        lines.put(json.loads(line))
    os._exit(0)


def serve(open_driver: Callable[[Json], Driver], describe: Callable[[Exception], Json]) -> None:
    """Obeys commands until standard input ends, and polls between them."""
    lines: queue.Queue[Json] = queue.Queue(maxsize=1024)
    threading.Thread(target=_read, args=(lines,), daemon=True).start()
    opening = lines.get()
    driver = Driver()
    room = opening["limit"]
    while True:
        if driver.poll and room > 0 and lines.empty():
            try:
                room -= driver.poll(room)
            except Exception as failure:
                emit("error", error=describe(failure))
                time.sleep(PAUSE_AFTER_ERROR_SECONDS)
            continue
        command = lines.get()
        for number, record in enumerate(command.get("records", [None]), command["id"]):
            try:
                if record and driver.send:
                    driver.send(number, _parse_record(record))
                    continue
                if command["op"] == "open":
                    driver = open_driver(opening)
                elif command["op"] == "seek" and driver.seek:
                    driver.seek(record["topic"], record["partition"], record["offset"])
                else:
                    if command["op"] == "close":
                        driver.poll = None
                    driver.calls[command["op"]]()
                emit("done", id=number)
            except Exception as failure:
                emit("done", id=number, error=describe(failure))
