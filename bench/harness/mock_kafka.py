"""Serve librdkafka's mock cluster on loopback: print its address, and run until stdin closes.

It needs confluent-kafka, whose wheel has the library. The mock keeps about 5 MiB of each partition.
"""

import argparse
import ctypes
import sys
from importlib.metadata import files
from types import TracebackType
from typing import Any, Self

# Kafka's numbers for its requests.
FETCH, LIST_OFFSETS, METADATA = 1, 2, 3
UNKNOWN_TOPIC = 3


def librdkafka() -> ctypes.CDLL:
    found = [file for file in files("confluent-kafka") or [] if file.name.startswith("librdkafka")]
    return ctypes.CDLL(str(found[0].locate()))


class MockKafka:
    """Brokers are numbered from 1. They run on threads of this process."""

    def __init__(self, brokers: int = 3) -> None:
        self.library = librdkafka()
        self.library.rd_kafka_conf_new.restype = ctypes.c_void_p
        self.library.rd_kafka_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        settings = ctypes.c_void_p(self.library.rd_kafka_conf_new())
        no_text = (None, ctypes.c_size_t(0))
        # Its owner has no broker of its own, and would say so.
        self.library.rd_kafka_conf_set(settings, b"log_level", b"3", *no_text)
        self.owner = ctypes.c_void_p(self.library.rd_kafka_new(0, settings, *no_text))
        self.cluster = ctypes.c_void_p(self.library.rd_kafka_mock_cluster_new(self.owner, brokers))
        self.brokers = range(1, brokers + 1)
        self.address: str = self.library.rd_kafka_mock_cluster_bootstraps(self.cluster).decode()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.library.rd_kafka_mock_cluster_destroy(self.cluster)
        self.library.rd_kafka_destroy(self.owner)

    def call(self, name: str, *arguments: Any) -> None:
        if error := getattr(self.library, f"rd_kafka_mock_{name}")(self.cluster, *arguments):
            raise RuntimeError(f"{name} has failed with error {error}")

    def create_topic(self, topic: str, partitions: int) -> None:
        self.call("topic_create", topic.encode(), partitions, len(self.brokers))

    def delete_topic(self, topic: str) -> None:
        self.call("topic_delete", topic.encode())

    def hide_topic(self, topic: str, is_hidden: bool) -> None:
        """Say that it does not exist. The mock creates any other topic that it is asked for."""
        code = UNKNOWN_TOPIC if is_hidden else 0
        self.library.rd_kafka_mock_topic_set_error(self.cluster, topic.encode(), code)

    def remove_before(self, topic: str, partition: int, offset: int) -> None:
        """Do what retention does."""
        self.call("partition_delete_records", topic.encode(), partition, ctypes.c_int64(offset))

    def set_leader(self, topic: str, partition: int, broker: int) -> None:
        self.call("partition_set_leader", topic.encode(), partition, broker)

    def advertise(self, broker: int, host: str, port: int) -> None:
        """Send clients to another address, such as a proxy's."""
        self.library.rd_kafka_mock_broker_set_host_port(self.cluster, broker, host.encode(), port)
        self.address = f"{host}:{port}"

    def limit_version(self, request: int, most: int) -> None:
        self.call("set_apiversion", *map(ctypes.c_int16, (request, 0, most)))

    def set_running(self, is_running: bool) -> None:
        for broker in self.brokers:
            self.call("broker_set_up" if is_running else "broker_set_down", broker)

    def fail_requests(self, request: int, errors: list[int]) -> None:
        """Answer the next requests of this kind with these of librdkafka's error codes."""
        codes = (ctypes.c_int * len(errors))(*errors)
        push = self.library.rd_kafka_mock_push_request_errors_array
        push(self.cluster, ctypes.c_int16(request), ctypes.c_size_t(len(errors)), codes)

    def stop_failing(self, request: int) -> None:
        self.library.rd_kafka_mock_clear_request_errors(self.cluster, ctypes.c_int16(request))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topic", default="clicks")
    parser.add_argument("--partitions", type=int, default=4)
    parser.add_argument("--brokers", type=int, default=3)
    args = parser.parse_args()
    with MockKafka(args.brokers) as kafka:
        kafka.create_topic(args.topic, args.partitions)
        print(kafka.address, flush=True)
        sys.stdin.read()
