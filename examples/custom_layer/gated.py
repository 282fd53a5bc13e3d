"""A layer and a loss of one's own, which gated.toml names."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Gate(nn.Module):
    """Scales each column by a gate that is computed from all of them."""

    def __init__(self, in_features: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(in_features, hidden), nn.ReLU(), nn.Linear(hidden, in_features)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * 2 * torch.sigmoid(self.gate(x))


class RecentMean(nn.Module):
    """The mean of a history, in which older items count for less by a trained rate."""

    def __init__(self) -> None:
        super().__init__()
        self.decay = nn.Parameter(torch.tensor(-3.0))

    def forward(self, history: Tensor, mask: Tensor) -> Tensor:
        ages = mask.sum(1, keepdim=True) - mask.cumsum(1)
        weights = torch.exp(-functional.softplus(self.decay) * ages) * mask
        return (history * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)


def smoothed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross entropy with label smoothing."""
    smoothed = 0.98 * labels + 0.01
    return functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
