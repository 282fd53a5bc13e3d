"""A proxy that gives one mock broker what the mock lacks, by the Kafka protocol's specification.

That is TLS, SASL PLAIN, a fetch's list of aborted transactions, and partitions that appear later.
"""

import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from topics import FETCH, METADATA, MockKafka

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
SASL_AUTHENTICATION_FAILED = 58
# In version 4 of a metadata response, with one replica.
PARTITION_BYTES = 26


def read_frame(connection: socket.socket) -> bytes:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := connection.recv(count - len(data))):
                raise ConnectionError
            data += more
        return data

    return read(int.from_bytes(read(4)))


def write_frame(connection: socket.socket, frame: bytes) -> None:
    connection.sendall(len(frame).to_bytes(4) + frame)


def with_sasl_versions(response: bytes) -> bytes:
    error, count = struct.unpack_from(">hi", response, 4)
    if error:
        return response
    more = struct.pack(">ihhhhhh", count + 2, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
    return response[:6] + more + response[10:]


def producers_at(records: bytes) -> Iterator[tuple[int, int]]:
    """Each record batch's first offset and producer."""
    while records:
        offset, length = struct.unpack_from(">qi", records)
        yield offset, struct.unpack_from(">q", records, 43)[0]
        records = records[12 + length :]


class Front:
    def __init__(self, behind: str) -> None:
        host, port = behind.split(":")
        self.behind = (host, int(port))
        self.tls: ssl.SSLContext | None = None
        self.login: bytes | None = None
        # The offsets of each aborted transaction of a topic with one partition, with its marker.
        self.aborted: list[range] = []
        # Of so many partitions, only the first so many are shown.
        self.shown: tuple[int, int] | None = None

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=listener.accept()[:1], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), socket.create_connection(self.behind) as broker:
            with self.tls.wrap_socket(client, server_side=True) if self.tls else client as client:
                self.relay(client, broker)

    def relay(self, client: socket.socket, broker: socket.socket) -> None:
        is_admitted = self.login is None
        while True:
            request = read_frame(client)
            kind, correlation = int.from_bytes(request[:2]), request[4:8]
            if kind == SASL_HANDSHAKE:
                response = correlation + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
            elif kind == SASL_AUTHENTICATE:
                is_admitted = self.login is not None and request.endswith(self.login)
                # It repeats the end of what it was sent, which is the password.
                text = b"" if is_admitted else b"wrong: " + request.rsplit(b"\0", 1)[1]
                error = 0 if is_admitted else SASL_AUTHENTICATION_FAILED
                response = correlation + struct.pack(">hh", error, len(text)) + text + bytes(4)
            elif is_admitted or kind == API_VERSIONS:
                write_frame(broker, request)
                response = self.rewrite(kind, read_frame(broker))
            else:
                return
            write_frame(client, response)

    def rewrite(self, kind: int, response: bytes) -> bytes:
        if kind == API_VERSIONS:
            return with_sasl_versions(response)
        if kind == FETCH and self.aborted:
            return self.with_aborted(response)
        if kind == METADATA and self.shown and b"clicks" in response:
            partitions, shown = self.shown
            first = len(response) - partitions * PARTITION_BYTES
            kept = response[first : first + shown * PARTITION_BYTES]
            return response[: first - 4] + shown.to_bytes(4) + kept
        return response

    def with_aborted(self, response: bytes) -> bytes:
        """Version 4 has the partition's number, error and two offsets, and then the list."""
        at = response.index(b"clicks") + len("clicks") + 4 + 22
        batches = list(producers_at(response[at + 8 :]))
        found = {
            own.start: producer
            for own in self.aborted
            for offset, producer in batches
            if offset in own
        }
        listed = b"".join(struct.pack(">qq", producer, first) for first, producer in found.items())
        return response[:at] + len(found).to_bytes(4) + listed + response[at + 4 :]


@contextmanager
def fronted_kafka() -> Iterator[tuple[MockKafka, Front]]:
    """Every client of the cluster is sent to the front."""
    with MockKafka(brokers=1) as kafka, socket.create_server(("127.0.0.1", 0)) as listener:
        front = Front(kafka.address)
        for request in (FETCH, METADATA):
            kafka.limit_version(request, 4)
        kafka.advertise(1, *listener.getsockname())
        threading.Thread(target=front.accept, args=[listener], daemon=True).start()
        try:
            yield kafka, front
        finally:
            listener.shutdown(socket.SHUT_RDWR)
