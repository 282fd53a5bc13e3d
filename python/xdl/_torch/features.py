"""A batch's features, as the lowering reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xdl._torch.axes import Axis


@dataclass
class Bag:
    """One sparse feature."""

    embeddings: Tensor
    """One for each position or, without an axis, for each row."""
    weights: Tensor | None
    """`[..., 1]`. Without them all are 1. A position of weight 0 has no id."""
    axis: Axis | None
    """There is none if each row has one id. A sequence always has one."""

    def weighted(self) -> Tensor:
        return self.embeddings if self.weights is None else self.embeddings * self.weights


@dataclass
class Features:
    sparse: list[Bag]
    dense: list[Tensor]


def pool(axis: Axis, x: Tensor, weights: Tensor | None, pooling: str) -> Tensor:
    """Each row's weighted positions as one vector, or zeros if it has none."""
    weighted = x if weights is None else x * weights
    if pooling == "max":
        if weights is not None:
            weighted = torch.where(weights == 0, -torch.inf, weighted)
        most = axis.max(weighted)
        return torch.where(most == -torch.inf, 0.0, most)
    if pooling == "sum":
        return axis.sum(weighted)
    if weights is None:
        divisors = axis.lengths[:, None].to(x.dtype)
    else:
        divisors = axis.sum(weights * weights if pooling == "sqrtn" else weights)
    if pooling == "sqrtn":
        divisors = divisors.sqrt()
    return axis.sum(weighted) * torch.where(divisors == 0, 0.0, divisors.reciprocal())
