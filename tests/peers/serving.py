"""Starts `xdl serve` on ports of its own choosing, and asks it over HTTP."""

import http.client
import json
import os
import re
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from programs import BIN, eventually
from prometheus_client.openmetrics.parser import text_string_to_metric_families


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        found = eventually(
            lambda: re.search(r"HTTP on \w+://(\S+)\ngRPC on (\S+)", log.read_text())
        )
        self.http, self.grpc = found.groups()

    def connect(self):
        return http.client.HTTPConnection(self.http, timeout=120)

    def ask(self, path, body=None, headers=None):
        """The status, and the answer's JSON or text."""
        if isinstance(body, dict):
            body = json.dumps(body)
        with closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            answer = connection.getresponse()
            text = answer.read().decode()
        is_json = answer.getheader("content-type") == "application/json"
        return answer.status, json.loads(text) if is_json else text

    def predict(self, name, instances, shared=None):
        status, answer = self.ask(
            f"/v1/models/{name}:predict", {"instances": instances, "shared": shared}
        )
        assert status == 200, answer
        return [row["click"] for row in answer["predictions"]]

    def metrics(self):
        families = text_string_to_metric_families(self.ask("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return {
            (sample.name.removeprefix("xdl_serve_"), *sample.labels.values()): sample.value
            for sample in samples
        }


@contextmanager
def serving(checkpoint, *flags, ready=True, **variables):
    ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log:
        command = [BIN / "xdl", "serve", "--checkpoint", checkpoint, *ports, *flags]
        process = subprocess.Popen(command, env=os.environ | variables, stderr=log)
        try:
            server = Server(process, Path(log.name))
            eventually(lambda: not ready or "serving " in server.log.read_text())
            yield server
            assert "panicked" not in server.log.read_text()
        finally:
            process.kill()
            process.wait()
