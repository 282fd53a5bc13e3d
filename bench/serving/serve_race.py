"""Race `xdl serve` against PyTorch's forward pass on ranking requests; print one JSON line."""

import argparse
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness.paths import command_of
from harness.serve_load import CANDIDATES, PREDICT, Server, bodies, serve


def latencies(
    server: Server, requests: list[str], rate: float, seconds: int, poisson: bool
) -> dict[str, float]:
    """Percentiles in ms, counted from when each request was due, however late it was sent."""
    count = int(rate * seconds)
    own = threading.local()
    gaps = np.random.default_rng(0).exponential(size=count) if poisson else np.ones(count)

    def ask(number: int, due: float) -> float:
        if not hasattr(own, "connection"):
            own.connection = server.connect()
        own.connection.request("POST", PREDICT, requests[number % len(requests)].encode())
        answer = own.connection.getresponse()
        if answer.read() and answer.status != 200:
            raise SystemExit(f"a request got {answer.status}")
        return time.perf_counter() - due

    with ThreadPoolExecutor(16) as threads:
        asked = []
        for number, due in enumerate(time.perf_counter() + gaps.cumsum() / rate):
            time.sleep(max(due - time.perf_counter(), 0))
            asked.append(threads.submit(ask, number, due))
    times = [1000 * future.result() for future in asked]
    return {f"p{rank}": round(float(np.percentile(times, rank)), 1) for rank in (50, 99)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="trained from din.toml")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    peer = [*command_of("peer_torch_forward"), args.data_dir]
    ranking = bodies(args.data_dir, 64, CANDIDATES)
    single = bodies(args.data_dir, 2000, 1)

    best: dict[str, float] = {}
    with serve(args.run) as server:
        for _ in range(args.rounds):
            figures = {} if args.no_peer else json.loads(subprocess.check_output(peer))
            figures = {f"torch_{name}": value for name, value in figures.items()} | {
                "candidates_per_s": CANDIDATES * server.rate(PREDICT, ranking, 4, 5),
                "one_row_per_s": server.rate(PREDICT, single, 64, 5),
                "health_per_s": server.rate("/v2/health/ready", [], 64, 5),
            }
            best = {name: round(max(value, best.get(name, 0))) for name, value in figures.items()}
        half = best["candidates_per_s"] / CANDIDATES / 2
        at_half_load = {
            "even_ms": latencies(server, ranking, half, 5 * args.rounds, poisson=False),
            "poisson_ms": latencies(server, ranking, half, 5 * args.rounds, poisson=True),
        }
    print(json.dumps(best | at_half_load))
