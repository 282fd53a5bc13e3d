"""Train a race model on two servers and two workers, over a network that delays every byte.

A relay before each server adds the delay. One JSON line gives each mode's speed and test AUC.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import tempfile
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from harness.paths import model_file
from harness.training import training_flags
from peers.common import MODELS

SERVERS = 2
WORKERS = 2
HOST = "127.0.0.1"
READ_BYTES = 1 << 22
MODES = {
    "sync": [],
    "async": ["--set=train.mode=async"],
    "overlap": ["--set=train.mode=async", "--set=train.overlap=true"],
}


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await reader.read(READ_BYTES):
            loop.call_later(delay, writer.write, data)
    loop.call_later(delay, writer.close)


async def relay(
    port: int, delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        answers, requests = await asyncio.open_connection(HOST, port, limit=READ_BYTES)
    except ConnectionError:  # The server has not started yet, and the worker will try again.
        writer.close()
        return
    await asyncio.gather(forward(reader, requests, delay), forward(answers, writer, delay))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


async def train(command: list[str], delay: float) -> dict[str, float]:
    ports = [free_port() for _ in range(SERVERS)]
    async with AsyncExitStack() as stack:
        run = stack.enter_context(tempfile.TemporaryDirectory())
        hosts = []
        for port in ports:
            server = await asyncio.start_server(partial(relay, port, delay), HOST, limit=READ_BYTES)
            stack.callback(server.close)
            hosts.append(f"{HOST}:{server.sockets[0].getsockname()[1]}")
        common = [f"--output={run}", f"--ps-hosts={','.join(hosts)}", f"--workers={WORKERS}"]
        roles = [["--job-name=worker", f"--task-index={index}"] for index in range(WORKERS)]
        for index, port in enumerate(ports):
            roles.append(["--job-name=ps", f"--task-index={index}", f"--listen={HOST}:{port}"])
        processes = [
            await asyncio.create_subprocess_exec(
                *command, *common, *role, "--threads=1", stdout=subprocess.DEVNULL
            )
            for role in roles
        ]
        if any([await process.wait() for process in processes]):
            raise SystemExit("error: the cluster failed")
        summary = json.loads(Path(run, "summary.json").read_text())
    auc = summary["eval"]["click"]["auc"]
    return {"samples_per_s": round(summary["samples_per_second"]), "auc": round(auc, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--round-trip-ms", type=float, default=5)
    parser.add_argument("--mode", action="append", choices=MODES, help="all, if none is given")
    parser.add_argument("--xdl", default="xdl-train", help="the program")
    args = parser.parse_args()
    command = [args.xdl, *training_flags(model_file(args.model), args.data_dir)]
    for mode in args.mode or MODES:
        figures = asyncio.run(train([*command, *MODES[mode]], args.round_trip_ms / 2000))
        print(json.dumps({"mode": mode, **figures}), flush=True)
