"""A model as the engine describes it. `describe` in `python/src/torch/calls.rs` writes it."""

from typing import Any, TypeAlias

from torch import Tensor

Json: TypeAlias = dict[str, Any]


def span(range: Json) -> slice:
    return slice(range["start"], range["end"])


def parameter_views(layout: Json, flat: Tensor) -> list[Tensor]:
    """Each parameter, in the memory of the flat vector."""
    return [flat[span(own["range"])].view(own["shape"]) for own in layout["parameters"]]


def is_trained(layout: Json, parameter: int) -> bool:
    return layout["parameters"][parameter]["range"]["start"] < layout["trained_floats"]
