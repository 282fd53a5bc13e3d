"""What the package takes as data: paths, and anything with Arrow's stream interface."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from xdl import _native
from xdl._engine import start_engine
from xdl.errors import Error, UsageError


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Scan(Protocol):
    def to_arrow_batch_reader(self) -> Any: ...


Path: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = ArrowStream | Scan | Mapping[str, Any]
Data: TypeAlias = Path | Frame | Sequence[Path | Frame]


def stream_of(frame: Any, name: str) -> ArrowStream:
    if hasattr(frame, "__arrow_c_stream__"):
        return frame
    # A pyiceberg scan, a pyarrow dataset and a lazy polars frame each give their stream on demand.
    if hasattr(frame, "to_arrow_batch_reader"):
        return frame.to_arrow_batch_reader()
    if hasattr(frame, "scanner"):
        return frame.scanner().to_reader()
    if hasattr(frame, "collect_schema"):
        return frame.collect()
    if isinstance(frame, Mapping):
        return pa.table(dict(frame))
    help = "give a path, a frame of pandas, polars, DuckDB or pyarrow, or a dictionary of columns"
    raise UsageError(f"`{name}` is a {type(frame).__name__}, which is no data\n  help: {help}")


class Paths:
    """Gives data the paths that the engine reads it by. A frame's holds while this lives."""

    def __init__(self) -> None:
        start_engine()
        self.frames: list[_native.Frame] = []

    def of(self, data: Data | None, name: str) -> list[str]:
        if data is None:
            return []
        parts = data if isinstance(data, list | tuple) else [data]
        is_records = (
            bool(parts) and parts is data and all(isinstance(own, Mapping) for own in parts)
        )
        if is_records:
            return [self.of_one(pa.Table.from_struct_array(pa.array(parts)), name)]
        if len(parts) == 1:
            return [self.of_one(parts[0], name)]
        return [self.of_one(part, f"{name}{at}") for at, part in enumerate(parts)]

    def of_one(self, data: Any, name: str) -> str:
        if isinstance(data, str | os.PathLike):
            return os.fspath(data)
        try:
            frame = _native.Frame(name, stream_of(data, name))
        except pa.ArrowException as error:
            cause = "; ".join(map(str, error.args))
            help = "give each column one type, or leave that column out"
            raise UsageError(f"`{name}` has no form in Arrow: {cause}\n  help: {help}") from error
        except ValueError as error:
            if isinstance(error, Error):
                raise
            raise UsageError(f"`{name}` is no table of named columns: {error}") from error
        self.frames.append(frame)
        return frame.path
