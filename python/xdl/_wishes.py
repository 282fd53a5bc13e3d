"""Checks what `Run.recommend` is asked for, and puts it in the engine's terms."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from xdl import _native
from xdl._native import MOST_ITEMS
from xdl.errors import UsageError


def item_count(name: str, count: Any) -> int:
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MOST_ITEMS:
        raise UsageError(f"`{name}` is {count!r}, and must be from 1 to {MOST_ITEMS}")
    return int(count)


def as_array(name: str, values: Any) -> pa.Array:
    """One value, or any collection of them."""
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    try:
        array = pa.array([values] if is_one else list(values))
    except (pa.ArrowException, OverflowError) as error:
        help = "give values of one type, such as integers or strings"
        raise UsageError(f"`{name}` has no form in Arrow: {error}\n  help: {help}") from error
    if pa.types.is_nested(array.type):
        raise UsageError(f"`{name}` holds lists or records\n  help: give one flat list of values")
    return array


def filter_texts(column: str, values: Any) -> list[str]:
    array = as_array(f"filter[{column!r}]", values)
    if array.null_count:
        raise UsageError(f"`filter[{column!r}]` has None\n  help: give the values that are allowed")
    return array.cast(pa.string()).to_pylist()


def wishes_of(
    top: int, keep_seen: bool | None, exclude: Any, filters: Mapping[str, Any] | None
) -> _native.Wishes:
    if not isinstance(filters, Mapping | None):
        raise UsageError('`filter` is no dictionary\n  help: write it as {"category": ["a", "b"]}')
    return _native.Wishes(
        item_count("top", top),
        None if keep_seen is None else bool(keep_seen),
        None if exclude is None else as_array("exclude", exclude),
        [(column, filter_texts(column, values)) for column, values in (filters or {}).items()],
    )
