"""What comes before training: `xdl.convert`, `xdl.sequences` and `xdl.init`."""

import os
import pathlib
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, overload

import pyarrow as pa
import pyarrow.parquet as pq

from xdl import _native
from xdl._data import Data, Path, Paths
from xdl._display import choose_display
from xdl._engine import Call
from xdl.model import Model

Names = str | Sequence[str]


def join_flags(join: Data | None, paths: Paths) -> list[str]:
    if join is None:
        return []
    if not isinstance(join, Mapping):
        tables = join if isinstance(join, list | tuple) else [join]
        return [paths.of_one(table, f"table{at}") for at, table in enumerate(tables)]
    flags = []
    for entry, table in join.items():
        name, colon, key = entry.partition(":")
        flags.append(paths.of_one(table, name) + colon + key)
    return flags


def init(
    data: Data,
    *,
    label: str | None = None,
    next: str | None = None,
    join: Data | None = None,
    positive: Any = None,
    arch: str | None = None,
    eval: Data | None = None,
    test: Data | None = None,
    keep: Names = (),
    drop: Names = (),
) -> Model:
    """Looks at the data, and returns a model that fits it, as `xdl init` does.

    Print it to see what each column has become, and why some are left out. It holds on to any
    frames, so `xdl.train(model)` needs no data.

    Args:
        data: The training rows. A folder with `train`, and `valid` or `test`, gives those sets.
        label: The column to predict.
        next: In place of a label, the column of items, whose next value is predicted from its
            history. `data` is then usually the `output` of `xdl.sequences`.
        join: A side table, or a list of them. A path may end in its key, as in
            "items.parquet:item=id". A mapping gives frames their names and keys in that form, as
            in {"items:item=id": frame}.
        positive: The labels that are 1: a value, a list of values, or a comparison such as ">=4".
        arch: deepctr, deepfm, dcn-v2, dlrm or din; with `next`, sasrec or hstu. By default the data
            decides.
        eval: The rows to stop and calibrate on. By default a tenth of `data` is held out.
        test: The rows that are scored once, at the end.
        keep: Columns to use although they look like leaks, times, text or row ids.
        drop: Columns to leave out.
    """
    paths = Paths()
    options = {
        "label": label,
        "next": next,
        "join": join_flags(join, paths),
        "positive": str(positive).lower() if isinstance(positive, bool) else positive,
        "arch": arch,
        "eval": paths.of(eval, "eval"),
        "test": paths.of(test, "test"),
        "keep": keep,
        "drop": drop,
    }
    [text] = run_command("init", paths.of(data, "train"), options)
    model = Model.from_toml(text)
    model._frames = tuple(paths.frames)
    return model


@overload
def convert(input: Path | Sequence[Path], output: None = None, **options: Any) -> pa.Table: ...
@overload
def convert(input: Path | Sequence[Path], output: Path, **options: Any) -> str: ...


def convert(
    input: Path | Sequence[Path], output: Path | None = None, **options: Any
) -> pa.Table | str:
    """Reads CSV, JSON Lines or other text, as `xdl convert` does.

    Args:
        input: Text files, compressed or not, or folders or zip archives of them.
        output: The Parquet file to write, whose path is returned. Without one, the rows are.
        options: The command's flags, as in `separator=";"`, `names=["a", "b"]`, `no_quotes=True`.
    """
    inputs = [input] if isinstance(input, str | os.PathLike) else input
    if output is not None:
        paths = [os.fspath(own) for own in inputs]
        return run_command("convert", paths, options | {"output": output})[0]
    with tempfile.TemporaryDirectory() as folder:
        return read(convert(inputs, os.path.join(folder, "rows.parquet"), **options))


def sequences(
    log: Data,
    *,
    by: str | None = None,
    time: str | None = None,
    columns: Names = (),
    output: Path | None = None,
    update: Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Adds each user's history to an event log, as `xdl sequences` does.

    It returns `train` and, if they are asked for, `valid` and `test`. With an `output` those are
    the paths of Parquet files, and without one they are tables. Only an `output` keeps the latest
    state, in its folder `_latest`, and the rows for a next-item model, in `_sequences`.

    Args:
        log: The events, in any order.
        by: The user's column.
        time: The column that orders the events.
        columns: Each gets a column `hist_NAME`, oldest first. The first is the item.
        output: A new or empty folder.
        update: An earlier `output`, whose latest state is brought up to date with `log`. It
            supplies `by`, `time` and `columns`, and the rows that are returned continue from it.
        options: The command's other flags, as in `counts=True`, `test_from="2024-03-01"`,
            `leave_last_out=True`.
    """
    options |= {"by": by, "time": time, "columns": columns, "update": update}
    if output is None:
        with tempfile.TemporaryDirectory() as folder:
            files = sequences(log, output=folder, **options)
            return {name: read(path) for name, path in files.items()}
    paths = Paths()
    written = run_command("sequences", paths.of(log, "log"), options | {"output": output})
    # The files in `_sequences` have the same names, and are listed later.
    files = {pathlib.PurePath(path).stem: path for path in reversed(written)}
    return {name: files[name] for name in ("train", "valid", "test") if name in files}


def read(path: str) -> pa.Table:
    return pq.ParquetFile(path).read()


def run_command(command: str, inputs: list[str], options: dict[str, Any]) -> list[str]:
    """Each option becomes the flag of its name, once for each value of a list."""
    words = [command]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if given is True:
            words.append(flag)
        elif given is not None and given is not False:
            is_one = isinstance(given, str) or not hasattr(given, "__iter__")
            words.extend(f"{flag}={value}" for value in ([given] if is_one else given))
    call = Call(choose_display(quiet=False))
    return call.run(lambda: _native.prepare([*words, "--", *inputs], call.progress))
