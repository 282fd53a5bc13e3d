"""A model file as a mapping."""

import inspect
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from xdl import _native
from xdl._code import name_of
from xdl.errors import UsageError


class Model(dict[str, Any]):
    """A model file as nested dictionaries. `print` and `str` give its TOML.

    Edit it as any dictionary. A value may also be a path, a NumPy number or array, or one of your
    classes or functions; `None` leaves its key out. Unedited, it prints with its comments.
    """

    _text = ""
    # The frames that `data` names, which can be read for as long as they are held.
    _frames: tuple[_native.Frame, ...] = ()

    @classmethod
    def from_toml(cls, text: str) -> "Model":
        """Reads a model file's text. Its relative paths will start at the working directory."""
        try:
            model = cls(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"the model is not valid TOML: {error}") from None
        model._text = text
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file, for `xdl-train --model`."""
        Path(path).write_text(str(self), encoding="utf-8")

    def copy(self) -> "Model":
        """A copy that can be edited at any depth."""
        copy = Model(plain(self, "model"))
        copy._text = self._text
        copy._frames = self._frames
        return copy

    def __deepcopy__(self, memo: object) -> "Model":
        return self.copy()

    def __copy__(self) -> "Model":
        return self.copy()

    def __getstate__(self) -> dict[str, str]:
        return {"_text": self._text}

    def __repr__(self) -> str:
        text = to_toml(self)
        is_unedited = text == tomli_w.dumps(tomllib.loads(self._text))
        return self._text if is_unedited else text

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))


def plain(value: Any, key: str) -> Any:
    """The value in TOML's own types."""
    if isinstance(value, Mapping):
        given = ((str(name), own) for name, own in value.items() if own is not None)
        return {name: plain(own, f"{key}.{name}") for name, own in given}
    if isinstance(value, list | tuple | range):
        return [plain(item, key) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_loss = key.endswith("loss_function") and callable(value)
    if inspect.isclass(value) or inspect.isroutine(value) or is_loss:
        return name_of(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), key)
    if isinstance(value, bool | int | float | str):
        return value
    help = "frames go in the arguments `train`, `eval` and `test`; name a layer by its class"
    cause = f"a model file cannot hold a {type(value).__name__}"
    raise UsageError(f"{key.removeprefix('model.')}: {cause}\n  help: {help}")


def to_toml(model: Mapping[str, Any]) -> str:
    return tomli_w.dumps(plain(model, "model"))


def override(key: str, value: Any) -> str:
    """`KEY=VALUE`, as `--set` takes it."""
    if value is None:
        help = "to leave the key out, delete it from the model"
        raise UsageError(f"{key}: `set` cannot take None\n  help: {help}")
    return f"{key}={inline(plain(value, key))}"


def inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{inline(name)} = {inline(own)}" for name, own in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    # But for infinities, JSON's strings, numbers and booleans are TOML's too.
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
