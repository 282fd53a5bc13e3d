"""The programs `xdl` and `xdl-train`. They are those of Cargo's build, with Python at hand."""

import os
import signal
import sys
from typing import NoReturn

from xdl import _native
from xdl._extras import require

# With -P, no file in the working directory can stand in for a package.
LAUNCHER = [sys.executable, "-P", "-m", "xdl"]


def xdl() -> NoReturn:
    run(is_train=False, launcher=LAUNCHER)


def xdl_train() -> NoReturn:
    run(is_train=True, launcher=[*LAUNCHER, "train"])


def run(is_train: bool, launcher: list[str]) -> NoReturn:
    # The program catches Ctrl-C itself, where it has something to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    name = "xdl-train" if is_train else "xdl"
    code = _native.run_program(is_train, [name, *sys.argv[1:]], launcher)
    sys.stdout.flush()
    sys.stderr.flush()
    # A worker that has left its run may still be inside PyTorch, on a thread of its own.
    os._exit(code)


def export_onnx(checkpoint: str, output: str, allow_code: bool) -> str:
    """`xdl export --format onnx`."""
    require("onnx", "--format onnx")
    from xdl._torch.export import export

    return export(_native.Checkpoint(checkpoint), output, allow_code)
