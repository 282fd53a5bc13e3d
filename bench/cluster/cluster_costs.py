"""Print what one batch costs a cluster, in bytes and CPU, and what an idle server costs.

It runs 2 servers and 2 workers in sync mode, and reads their metrics and Linux's /proc.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from harness.paths import model_file

WARM_UP_SECONDS = 3
MEASURED_SECONDS = 8

Readings = dict[str, float]


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def read(port: int, pids: list[int]) -> Readings:
    """Each metric and the CPU time, summed over these processes, whose ports follow each other."""
    total = {"cpu": sum(map(cpu_seconds, pids))}
    for offset in range(len(pids)):
        text = urllib.request.urlopen(f"http://127.0.0.1:{port + offset}/metrics").read().decode()
        for name, value in re.findall(r"^xdl_(\S+) (\S+)$", text, re.M):
            total[name] = total.get(name, 0) + float(value)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["deepctr", "dlrm", "din"])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--port", type=int, default=7100, help="the first of four for metrics")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", "--model", str(model_file(args.model)), "--output", run]
        command += ["--workers", "2", "--servers", "2", "--metrics", f"127.0.0.1:{args.port}"]
        command += ["--set", f"data.train={args.data_dir / 'train'}", "--set", "data.eval=[]"]
        command += ["--set", "train.epochs=100"]
        parent = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        time.sleep(WARM_UP_SECONDS)
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()
        pids = [int(pid) for pid in children.split()]
        try:
            roles = [(args.port, pids[:2]), (args.port + 2, pids[2:])]
            before = [read(*role) for role in roles]
            time.sleep(MEASURED_SECONDS)
            after = [read(*role) for role in roles]
            for worker in pids[2:]:
                os.kill(worker, signal.SIGSTOP)
            time.sleep(1)
            busy = [cpu_seconds(server) for server in pids[:2]]
            time.sleep(MEASURED_SECONDS)
            idle = [cpu_seconds(server) - start for server, start in zip(pids, busy)]
        finally:
            for pid in [parent.pid, *pids]:
                os.kill(pid, signal.SIGKILL)
            parent.wait()

    servers, workers = ({key: b[key] - a[key] for key in a} for a, b in zip(before, after))
    batches = workers["worker_batches_total"]
    shown = {
        role: {
            key: round(value / batches, 5)
            for key, value in readings.items()
            if value and ("total" in key or key == "cpu")
        }
        for role, readings in (("servers", servers), ("workers", workers))
    }
    idle_cores = [round(seconds / MEASURED_SECONDS, 5) for seconds in idle]
    print(json.dumps({"model": args.model, "each_batch": shown, "idle_server_cores": idle_cores}))
