"""Run a cluster on this machine, and read what its processes send."""

import json
import re
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path
from typing import Any

FIRST_PORT = 7100


def read(processes: int) -> Counter[str]:
    total: Counter[str] = Counter()
    for port in range(FIRST_PORT, FIRST_PORT + processes):
        text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=5).read().decode()
        for name, value in re.findall(r"^xdl_(\S+) (\S+)$", text, re.M):
            total[name] += round(float(value))
    return total


def train(model: Path, settings: list[str], workers: int, servers: int) -> dict[str, Any]:
    """The run's summary, with the bytes sent for each batch up to the last reading."""
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", "--model", str(model), "--output", run, f"--workers={workers}"]
        command += [f"--set={setting}" for setting in settings]
        if servers:
            command += [f"--servers={servers}", f"--metrics=127.0.0.1:{FIRST_PORT}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        last: Counter[str] = Counter()
        while process.poll() is None:
            time.sleep(0.25)
            try:
                last = read(workers + servers) if servers else last
            except OSError:  # They have not started yet, or have ended.
                continue
        summary = json.loads(Path(run, "summary.json").read_text())
    if process.returncode:
        raise SystemExit(summary["error"])
    batches = max(last["worker_batches_total"], 1)
    for kind in ("message", "peer"):
        summary[f"{kind}_bytes"] = last[f'{kind}_bytes_total{{direction="sent"}}'] // batches
    return summary
