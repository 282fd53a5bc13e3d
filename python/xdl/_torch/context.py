"""What an op can see as it runs."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from xdl._torch.axes import Axis
from xdl._torch.features import Features


@dataclass
class Training:
    """What only a training pass has."""

    batch_number: int
    dropout_seeds: dict[int, Tensor]
    """For each dropout node, one for each of its rows."""
    statistics: dict[int, Tensor] = field(default_factory=dict)
    """The values that the batch has shown for running statistics."""


@dataclass
class Context:
    values: dict[int, Tensor]
    """By node."""
    parameters: Any
    """Tensors by their places in the layout."""
    is_bf16: bool = False
    features: Features | None = None
    training: Training | None = None

    def axis(self, feature: int) -> Axis:
        assert self.features
        axis = self.features.sparse[feature].axis
        assert axis
        return axis
