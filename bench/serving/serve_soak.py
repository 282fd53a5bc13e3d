"""Keep `xdl serve --watch` under load while a run's checkpoints are swapped in, one after another.

Prints one JSON line. It fails if any request does, or gets another version's scores.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.serve_load import CANDIDATES, PREDICT, Server, bodies, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="trained from din.toml, with 21 checkpoints or more")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    args = parser.parse_args()
    steps = sorted((args.run.absolute() / "checkpoints").iterdir())[-21:]
    requests = bodies(args.data_dir, 8, CANDIDATES) + bodies(args.data_dir, 56, 1)

    def answers(server: Server) -> list[bytes]:
        connection = server.connect()
        found = []
        for request in requests:
            connection.request("POST", PREDICT, request.encode())
            found.append(connection.getresponse().read())
        return found

    allowed: list[set[bytes]] = [set() for _ in requests]
    for step in steps:
        with serve(step) as server:
            for known, answer in zip(allowed, answers(server)):
                assert "predictions" in json.loads(answer)
                known.add(answer)

    done = threading.Event()

    def load(server: Server) -> int:
        count = 0
        while not done.is_set():
            assert all(answer in known for answer, known in zip(answers(server), allowed))
            count += len(requests)
        return count

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        current = Path(scratch, "current")
        following = Path(scratch, "next")
        current.symlink_to(steps[0])
        with serve(current, "--watch", "1") as server:
            clients = [threads.submit(load, server) for _ in range(4)]
            resident = []
            for step in steps:
                following.symlink_to(step)
                os.replace(following, current)
                time.sleep(args.seconds / len(steps))
                resident.append(server.resident_bytes() >> 20)
            done.set()
            count = sum(client.result() for client in clients)
            swaps = server.metric("model_loads_total") - 1
    print(json.dumps({"requests": count, "swaps": swaps, "resident_mib": resident}))
