"""A few numbers that sum up what the user's code computes, so that an edit to it is noticed.

A checkpoint has only the code's name. Its text would not do either: a comment changes it, and a
helper in another file does not. The inputs are formulas, since random numbers differ among versions
of PyTorch.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

# As `PROBE_TOLERANCE` in `crates/spec/src/modules.rs`.
TOLERANCE = 1e-3
PROJECTIONS = 3


def waves(shape: Sequence[int], phase: float) -> Tensor:
    """Values from -1 to 1 with no short period."""
    steps = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(steps * (steps % 97) + phase).reshape(shape)


def summed_up(compute: Callable[[], Tensor]) -> list[float]:
    """The result's norm and some projections. Code that cannot take made-up values has no probe."""
    try:
        with torch.no_grad():
            y = compute().double().flatten().nan_to_num(0.0, 0.0, 0.0)
    except Exception:
        return []
    projections = [(y @ waves(y.shape, at)).item() for at in range(PROJECTIONS)]
    return [float(f"{own:.7g}") for own in [y.norm().item(), *projections]]


def made_up(name: str, like: Tensor) -> Tensor:
    phase = sum(name.encode())
    if not like.is_floating_point():
        return torch.full_like(like, like.dtype == torch.bool)
    if like.dim() > 1:
        return (waves(like.shape, phase) / math.sqrt(max(like.shape[-1], 1))).to(like.dtype)
    # It may be a variance or a scale.
    return (0.5 + 0.25 * waves(like.shape, phase)).to(like.dtype)


def probe_module(module: nn.Module, arguments: list[Tensor]) -> list[float]:
    """Its state is replaced, so only its code and its constants count."""
    state = module.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(state.items())}
    lent = {name: made_up(name, state[name]) for name in first_names.values()}
    inputs = [
        (waves(own.shape, at) * (own != 0)).float() if own.is_floating_point() else own
        for at, own in enumerate(arguments)
    ]
    return summed_up(lambda: torch.func.functional_call(module, lent, tuple(inputs)))


def probe_loss(function: Callable[[Tensor, Tensor], Tensor], is_softmax: bool) -> list[float]:
    logits = 3 * waves([16, 4 if is_softmax else 1], 0).float()
    labels = (waves(logits.shape, 2) > 0).float()
    if is_softmax:
        labels = torch.eye(4).repeat(4, 1)
    return summed_up(lambda: function(logits, labels))


def are_alike(one: list[float], other: list[float]) -> bool:
    most = TOLERANCE * max(map(abs, one), default=0)
    return len(one) == len(other) and all(abs(a - b) <= most for a, b in zip(one, other))
