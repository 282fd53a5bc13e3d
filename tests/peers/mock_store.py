"""An object store in memory, with one bucket, for the habits that MinIO cannot be given."""

import hashlib
import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Store(BaseHTTPRequestHandler):
    """Speaks enough of S3, and of GCS's XML, for a run. A test overrides what it needs."""

    protocol_version = "HTTP/1.1"
    objects: dict[str, bytes]

    def log_message(self, *_: object) -> None:
        pass

    def receive(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send(self, body: bytes) -> None:
        self.wfile.write(body)

    def answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if self.command != "HEAD":
            self.send(body)

    def refuse(self, status: int, code: str) -> None:
        self.answer(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())

    def key(self) -> str:
        return unquote(urlsplit(self.path).path).removeprefix("/lab").removeprefix("/")

    def put(self, body: bytes) -> None:
        if "If-None-Match" in self.headers and self.key() in self.objects:
            return self.refuse(412, "PreconditionFailed")
        self.objects[self.key()] = body
        self.answer(200)

    def do_PUT(self) -> None:
        self.put(self.receive())

    def do_GET(self) -> None:
        if self.key() in self.objects:
            return self.answer(200, self.objects[self.key()])
        if self.key():
            return self.refuse(404, "NoSuchKey")
        query = dict(parse_qsl(urlsplit(self.path).query))
        prefix, entries = query.get("prefix", ""), set()
        for key, content in list(self.objects.items()):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if not key.startswith(prefix):
                continue
            if slash and "delimiter" in query:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
            else:
                time = "<LastModified>2024-01-01T00:00:00Z</LastModified>"
                about = f"<Key>{key}</Key><Size>{len(content)}</Size>{time}"
                entries.add(f"<Contents>{about}</Contents>")
        self.answer(200, f"<Result>{''.join(sorted(entries))}</Result>".encode())

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_DELETE(self) -> None:
        self.objects.pop(self.key(), None)
        self.answer(204)

    def do_POST(self) -> None:
        for key in re.findall("<Key>(.*?)</Key>", self.receive().decode()):
            self.objects.pop(key, None)
        self.answer(200, b"<DeleteResult><Deleted><Key>any</Key></Deleted></DeleteResult>")


@contextmanager
def mock_store(kind: type[Store], tls: ssl.SSLContext | None = None) -> Iterator[dict[str, str]]:
    """Yields the variables that lead to it."""
    kind.objects = {}
    with ThreadingHTTPServer(("127.0.0.1", 0), kind) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {
                "AWS_ENDPOINT_URL": f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "a-key-for-tests",
                "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests",
            }
        finally:
            server.shutdown()
