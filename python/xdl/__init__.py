"""Train recommender models with huge sparse embeddings, from data frames or Parquet.

    model = xdl.init(train, label="clicked")
    run = xdl.train(model, train=train, eval=valid, output="runs/a")
    scores = run.predict(test)

PyTorch, scikit-learn, MLflow and ONNX are imported only by what needs them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from xdl._native import __version__
from xdl.errors import Error, HeldBackError, UsageError

if TYPE_CHECKING:
    from xdl._ids import NO_ID, ids
    from xdl._mlflow import MLflowLogger
    from xdl._prepare import convert, init, sequences
    from xdl._sklearn import Classifier as Classifier
    from xdl._train import train
    from xdl.hooks import Hook, Requests, Start, Step
    from xdl.model import Model
    from xdl.run import Run, load

# `Classifier` is left out, so that `from xdl import *` needs no scikit-learn.
__all__ = [
    "NO_ID",
    "Error",
    "HeldBackError",
    "Hook",
    "MLflowLogger",
    "Model",
    "Requests",
    "Run",
    "Start",
    "Step",
    "UsageError",
    "__version__",
    "convert",
    "ids",
    "init",
    "load",
    "sequences",
    "train",
]

# Each is imported at its first use, so that the two programs start without NumPy and pyarrow.
_MODULES = {
    "_ids": ["NO_ID", "ids"],
    "_mlflow": ["MLflowLogger"],
    "_prepare": ["convert", "init", "sequences"],
    "_sklearn": ["Classifier"],
    "_train": ["train"],
    "hooks": ["Hook", "Requests", "Start", "Step"],
    "model": ["Model"],
    "run": ["Run", "load"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"xdl.{module}"), name)
        raise AttributeError(f"module 'xdl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
