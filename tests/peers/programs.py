"""Runs the two programs. XDL_BIN is the folder that holds them."""

import os
import subprocess
import time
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


def eventually(get):
    for _ in range(2400):
        if found := get():
            return found
        time.sleep(0.05)
    raise TimeoutError
