"""`CausalAttention` of `crates/graph/src/ops/sequence.rs`, on rows that are padded at their ends.

No position sees a later one, so none sees the padding, and no mask of it is needed.
"""

import torch
from torch import Tensor
from torch.nn import functional

from xdl._torch.axes import Axis
from xdl._torch.context import Context
from xdl._torch.description import Json

# The bits of a float64 of 1, and how many of a float64's bits lie below its mantissa's first.
BITS_OF_ONE = 0x3FF << 52
LOW_BITS = 51


def causal_attention(op: Json, context: Context) -> Tensor:
    axis = context.axis(op["axis"])
    width = op["width"]
    heads = op["heads"]
    time_bias = op["time_bias"]
    position_bias = context.parameters[op["position_bias"]]
    inputs = context.values[op["input"]]
    if time_bias:
        # The gaps are padded with the rest, as one more column.
        inputs = torch.cat([inputs, gaps_by_position(axis, context.values[time_bias["gaps"]])], -1)

    def attend(x: Tensor, _: Tensor) -> Tensor:
        parts = x[..., : 3 * width].unflatten(-1, [3, heads, width // heads])
        queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind()
        places = torch.arange(x.shape[1], device=x.device)
        distances = places[:, None] - places
        scores = (queries * (width // heads) ** -0.5) @ keys.mT
        scores = scores + biases_at(position_bias, distances)
        if time_bias:
            buckets = time_buckets(x[..., -1].detach())
            scores = scores + biases_at(context.parameters[time_bias["bias"]], buckets)[:, None]
        if op["weighting"] == "softmax":
            weights = torch.where(distances < 0, -torch.inf, scores).softmax(-1)
        else:
            weights = torch.where(distances < 0, 0.0, functional.silu(scores))
        return (weights @ values).transpose(1, 2).flatten(2)

    return axis.in_buckets(attend, inputs)


def biases_at(biases: Tensor, places: Tensor) -> Tensor:
    """`biases[..., places]`, clamped. Plain indexing would sum its gradient in no fixed order."""
    flat = places.clamp(0, biases.shape[-1] - 1).flatten()
    return biases.index_select(-1, flat).unflatten(-1, places.shape)


def gaps_by_position(axis: Axis, gaps: Tensor) -> Tensor:
    """Each position's time from its predecessor, and 0 for a row's first."""
    distances = axis.distances[..., None]
    own = axis.spread(gaps).gather(-1, gaps.shape[1] - 1 - distances)
    return torch.where(distances + 1 < axis.spread(axis.lengths[:, None]), own, 0.0)


def time_buckets(gaps: Tensor) -> Tensor:
    """`[rows, length, length]`: the exponent of 1 plus the time between two, and one more bit."""
    times = gaps.double().cumsum(1)
    between = (times[:, :, None] - times[:, None]).abs()
    return ((1 + between).view(torch.int64) - BITS_OF_ONE) >> LOW_BITS
