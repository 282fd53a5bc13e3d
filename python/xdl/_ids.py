"""`xdl.ids`: the hashing that ONNX cannot do."""

import json
import os
from functools import lru_cache
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xdl import _native
from xdl._data import Frame, stream_of
from xdl._extras import require
from xdl.errors import UsageError

NO_ID = int(np.iinfo(np.int64).min)
"""Stands for a null among the ids of an ONNX model's input."""

# Where an ONNX model's metadata says how its columns are read.
METADATA_KEY = "xdl.columns"

Feed = dict[str, NDArray[Any]]


@overload
def ids(data: Any, model: None = None) -> NDArray[np.int64]: ...
@overload
def ids(data: Frame, model: Any) -> Feed: ...


def ids(data: Any, model: Any = None) -> NDArray[np.int64] | Feed:
    """Turns values into the ids that the tables know them by.

    With a `model`, `data` is a frame of raw columns, and the result is every input of that model:

        session = onnxruntime.InferenceSession("model.onnx")
        scores = session.run(None, xdl.ids(frame, session))

    Without one, `data` is a list, an array or a column, and the result has its shape. An integer is
    its own id, a string is hashed, and a null is `xdl.NO_ID`.

    Args:
        data: A frame, or some values.
        model: An ONNX file that xdl has exported, or an onnxruntime session of one.
    """
    if model is None:
        return ids_of_values(data)
    signature = signature_of(metadata_of(model))
    inputs = json.loads(signature.describe())["inputs"]
    feed: Feed = {}
    for input, values in zip(inputs, signature.encode(stream_of(data, "data")), strict=True):
        if isinstance(values, tuple):
            feed |= id_tensors(input, *values)
        elif input["shape"] == "single":
            feed[input["name"]] = values.astype(input["element"])
        else:
            feed[input["name"]] = values.astype(input["element"]).reshape(-1, width_of(input))
    return feed


def width_of(input: dict[str, Any]) -> int:
    return input["shape"]["vector"]


def ids_of_values(values: Any) -> NDArray[np.int64]:
    if hasattr(values, "columns"):
        raise UsageError("a frame's ids depend on the model\n  help: name it, or give one column")
    if isinstance(values, str | bytes | int | list | tuple):
        values = np.array(values, dtype=object)
    is_array = isinstance(values, np.ndarray)
    try:
        column = pa.array(values.ravel(), from_pandas=True) if is_array else values
    except (pa.ArrowException, OverflowError) as error:
        help = "give all strings or all integers, and those past 2^63 as an array of uint64"
        raise UsageError(f"the values have no one type: {error}\n  help: {help}") from None
    encoded = _native.column_ids(pa.table({"values": column}))
    single = {"name": "values", "shape": "single", "has_weights": False}
    return id_tensors(single, *encoded)["values"].reshape(values.shape if is_array else -1)


def id_tensors(
    input: dict[str, Any],
    ids: NDArray[np.uint64],
    weights: NDArray[np.float32],
    segments: NDArray[np.uint32],
) -> Feed:
    """Pads one input's lists to the longest."""
    name = input["name"]
    lengths = np.diff(segments).astype(np.int64)
    weights = weights if weights.size else np.ones(ids.size, np.float32)
    is_list = input["shape"] == "list"
    width = lengths.max(initial=0) if is_list else 1
    is_given = np.arange(width) < lengths[:, None]

    feed: Feed = {name: np.full(is_given.shape, NO_ID, np.int64)}
    feed[name][is_given] = np.where(weights == 0, NO_ID, ids.view(np.int64))
    if input["has_weights"]:
        feed[f"{name}.weights"] = np.zeros(is_given.shape, np.float32)
        feed[f"{name}.weights"][is_given] = weights
    if not is_list:
        return {name: tensor[:, 0] for name, tensor in feed.items()}
    return feed | {f"{name}.lengths": lengths}


def metadata_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        about = os.stat(model)
        metadata = file_metadata(os.path.abspath(model), about.st_mtime_ns, about.st_size)
    elif hasattr(model, "get_modelmeta"):
        metadata = model.get_modelmeta().custom_metadata_map
    else:
        help = "call `xdl.ids(frame, model)` with an ONNX file's path, or an onnxruntime session"
        raise UsageError(f"the model is a {type(model).__name__}\n  help: {help}")
    if METADATA_KEY not in metadata:
        help = "write it with `xdl export --format onnx`"
        raise UsageError(f"the model does not say how its columns are read\n  help: {help}")
    return metadata[METADATA_KEY]


@lru_cache(maxsize=8)
def file_metadata(path: str, modified_ns: int, size: int) -> dict[str, str]:
    """The time and the size keep a file that has been written again from being taken as known."""
    require("onnx", "reading an ONNX file")
    import onnx

    return {own.key: own.value for own in onnx.load(path, load_external_data=False).metadata_props}


@lru_cache(maxsize=8)
def signature_of(columns: str) -> _native.Signature:
    return _native.Signature(columns)
