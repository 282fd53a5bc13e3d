"""Runs the two programs. XDL_BIN is the folder that holds them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("XDL_BIN", ROOT / "target" / "debug")).absolute()


def run(folder, program, *words, **variables):
    done = subprocess.run(
        [BIN / program, *words],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert "panicked" not in done.stderr, done.stderr
    return done


def succeed(folder, program, *words, **variables):
    done = run(folder, program, *words, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def running(folder, program, *words, **variables):
    """Gives the process, and a function that reads its log."""
    with tempfile.NamedTemporaryFile() as file:
        command, log = [BIN / program, *words], Path(file.name).read_text
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stderr=file)
        try:
            yield process, log
            assert "panicked" not in log()
        finally:
            process.kill()
            process.wait()


def eventually(get):
    for _ in range(2400):
        if found := get():
            return found
        time.sleep(0.05)
    raise TimeoutError


def free_addresses(count, host="127.0.0.1"):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [f"{host}:{probe.getsockname()[1]}" for probe in probes]


def step(run_folder, number):
    return run_folder / f"checkpoints/step-{number:012}"


def publish(source, target):
    """Copies a checkpoint as a run writes one, with the manifest last."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("manifest.json"))
    shutil.copy(source / "manifest.json", target / "next")
    (target / "next").rename(target / "manifest.json")
