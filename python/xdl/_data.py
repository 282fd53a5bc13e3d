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
    if hasattr(frame, "collect_schema"):
        return polars_stream(frame, name)
    if hasattr(frame, "__arrow_c_stream__"):
        return frame
    # A pyiceberg scan and a pyarrow dataset each give their stream on demand.
    if hasattr(frame, "to_arrow_batch_reader"):
        return frame.to_arrow_batch_reader()
    if hasattr(frame, "scanner"):
        return frame.scanner().to_reader()
    if isinstance(frame, Mapping):
        return table_of_columns(frame, name)
    help = "give a path, a frame of pandas, polars, DuckDB or pyarrow, or a dictionary of columns"
    raise UsageError(f"`{name}` is a {type(frame).__name__}, which is no data\n  help: {help}")


def polars_stream(frame: Any, name: str) -> ArrowStream:
    for column, kind in frame.collect_schema().items():
        # Its stream would hold the objects' addresses.
        if "Object" in str(kind.base_type()):
            help = "give it a type such as Int64 or String, or leave it out"
            raise UsageError(f"in `{name}`, the column {column!r} holds objects\n  help: {help}")
    # polars gives a column of nulls a buffer, which only pyarrow overlooks.
    return pa.RecordBatchReader.from_stream(frame.lazy().collect())


def table_of_columns(columns: Mapping[str, Any], name: str) -> pa.Table:
    for column, values in columns.items():
        if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            help = "give a list for each column, or a list of dictionaries for rows"
            raise UsageError(f"in `{name}`, the column {column!r} is one value\n  help: {help}")
    indexes = [values.index for values in columns.values() if hasattr(values, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        help = "make a pandas DataFrame of them, which lines them up"
        raise UsageError(f"the series in `{name}` have different indexes\n  help: {help}")
    return pa.table(dict(columns))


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
