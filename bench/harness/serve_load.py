"""Start `xdl serve`, and put load on it."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.processes import resident_bytes

CANDIDATES = 500
HISTORY = 100
PREDICT = "/v1/models/din:predict"

# Sends the lines of a file in turn, as bodies.
WRK_SCRIPT = """
local all, next = {}, 0
function init(args)
  for body in io.lines(args[1]) do all[#all + 1] = wrk.format("POST", nil, nil, body) end
end
function request()
  next = next % #all + 1
  return all[next]
end
"""


def bodies(data_dir: Path, count: int, candidates: int) -> list[str]:
    """Requests of the `din` workload's test rows, each for one user with a full history."""
    test = pq.read_table(data_dir / "test")
    history = {name: pc.list_flatten(test[name]) for name in ("hist_item_id", "hist_cate_id")}
    items = test.select(["item_id", "cate_id"])
    requests = []
    for number in range(count):
        shared = {
            name: ids.slice(number * HISTORY, HISTORY).to_pylist() for name, ids in history.items()
        }
        shared["user_id"] = test["user_id"][number].as_py()
        instances = items.slice(number * candidates, candidates).to_pylist()
        requests.append(
            json.dumps({"shared": shared, "instances": instances}, separators=(",", ":"))
        )
    return requests


@dataclass
class Server:
    pid: int
    address: str

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.address, timeout=60)

    def metric(self, name: str) -> float:
        with closing(self.connect()) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return float(re.findall(rf"^xdl_serve_{name} (\S+)", text, re.M)[0])

    def resident_bytes(self) -> int:
        return resident_bytes(self.pid)

    def rate(self, path: str, requests: list[str], connections: int, seconds: int) -> float:
        """Requests a second, as fast as wrk can ask. Any failure is an error."""
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "script.lua").write_text(WRK_SCRIPT)
            Path(scratch, "bodies").write_text("\n".join(requests))
            command = [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds}s",
                f"http://{self.address}{path}",
            ]
            command += ["-s", "script.lua", "--", "bodies"] if requests else []
            output = subprocess.check_output(command, cwd=scratch, text=True)
        if "Non-2xx" in output or "Socket errors" in output:
            raise SystemExit(output)
        return float(re.findall(r"Requests/sec:\s+(\S+)", output)[0])


@contextmanager
def serve(checkpoint: Path, *flags: str) -> Iterator[Server]:
    ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            ["xdl", "serve", "--checkpoint", checkpoint, *ports, *flags], stderr=log
        )
        try:
            while "serving " not in (text := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.05)
            yield Server(process.pid, re.findall(r"http://(\S+)", text)[0])
        finally:
            process.terminate()
            process.wait()
