"""Where the benchmarks find the checkout, the model files and each other."""

import sys
from pathlib import Path

BENCH = Path(__file__).absolute().parent.parent
ROOT = BENCH.parent


def model_file(name: str) -> Path:
    """Return the model file of a workload, such as `din`."""
    return BENCH / f"{name}.toml"


def command_of(name: str, python: str | Path = sys.executable) -> list[str]:
    """Return the command that starts one of run.py's programs in a process of its own."""
    return [str(python), str(BENCH / "run.py"), name]
