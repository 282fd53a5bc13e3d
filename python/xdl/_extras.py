"""Says what to install where an extra is missing."""

import importlib.util

from xdl.errors import Fault

PACKAGES = {"torch": ["torch"], "onnx": ["torch", "onnx", "onnxscript", "onnxruntime"]}


def require(extra: str, subject: str = "") -> None:
    for package in PACKAGES[extra]:
        if importlib.util.find_spec(package) is None:
            cause = f"{subject} needs the package `{package}`, which is not installed"
            raise Fault(None, cause.lstrip(), f"run `pip install 'xdl-train[{extra}]'`")
