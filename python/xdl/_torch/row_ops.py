"""The ops that treat each row, or each position, by itself. `crates/graph/src/ops/` defines them.

They read nothing but their inputs and their parameters, so a stretch of them can be compiled.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from xdl._torch.context import Context
from xdl._torch.description import Json

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
# A product whose weight has a shorter side than this would spend more on rounding than it saves.
LEAST_BF16_SIDE = 64


def product(x: Tensor, weight: Tensor, bias: Tensor | None, context: Context) -> Tensor:
    if not context.is_bf16 or min(weight.shape) < LEAST_BF16_SIDE:
        return functional.linear(x, weight, bias)
    y = functional.linear(x.bfloat16(), weight.bfloat16()).float()
    return y if bias is None else y + bias


def activate(op: Json, context: Context) -> Tensor:
    return ACTIVATIONS[op["activation"]](context.values[op["input"]])


def affine(op: Json, context: Context) -> Tensor:
    parameters = context.parameters
    return context.values[op["input"]] * parameters[op["scale"]] + parameters[op["shift"]]


def image_of(op: Json, context: Context) -> Tensor:
    """`[rows, channels, height, width]`."""
    sides = [op["image"][side] for side in ["height", "width", "channels"]]
    return context.values[op["input"]].unflatten(1, sides).permute(0, 3, 1, 2)


def convolution(op: Json, context: Context) -> Tensor:
    before = (op["kernel"] - 1) // 2
    after = op["kernel"] // 2
    image = functional.pad(image_of(op, context), [before, after, before, after])
    weight = context.parameters[op["weight"]].permute(0, 3, 1, 2)
    y = functional.conv2d(image, weight, context.parameters[op["bias"]])
    return ACTIVATIONS[op["activation"]](y).permute(0, 2, 3, 1).flatten(1)


def max_pool(op: Json, context: Context) -> Tensor:
    return functional.max_pool2d(image_of(op, context), op["side"]).permute(0, 2, 3, 1).flatten(1)


def dice(op: Json, context: Context) -> Tensor:
    p = torch.sigmoid(context.values[op["normalized"]])
    return context.values[op["input"]] * (p + (1 - p) * context.parameters[op["alpha"]])


def dot_interaction(op: Json, context: Context) -> Tensor:
    count = op["fields"]
    fields = context.values[op["input"]].unflatten(-1, [count, op["dim"]])
    rows, columns = torch.tril_indices(count, count, -1, device=fields.device)
    return (fields @ fields.mT).flatten(-2).index_select(-1, rows * count + columns)


def esmm_product(op: Json, context: Context) -> Tensor:
    a = context.values[op["given"]]
    b = context.values[op["conditional"]]
    return -torch.stack([-a, -b, -a - b]).logsumexp(0)


def fm(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]]
    fields = x.unflatten(-1, [x.shape[-1] // op["dim"], op["dim"]])
    return 0.5 * (fields.sum(-2).square() - fields.square().sum(-2)).sum(-1, keepdim=True)


def gelu(op: Json, context: Context) -> Tensor:
    return functional.gelu(context.values[op["input"]])


def l2_normalize(op: Json, context: Context) -> Tensor:
    return functional.normalize(context.values[op["input"]], dim=-1)


def layer_norm(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]]
    if op["addend"] is not None:
        x = x + context.values[op["addend"]]
    return functional.layer_norm(x, x.shape[-1:])


def linear(op: Json, context: Context) -> Tensor:
    bias = None if op["bias"] is None else context.parameters[op["bias"]]
    y = product(context.values[op["input"]], context.parameters[op["weight"]], bias, context)
    return ACTIVATIONS[op["activation"]](y)


def multiply_add(op: Json, context: Context) -> Tensor:
    y = context.values[op["input"]]
    if op["factor"] is not None:
        y = y * context.values[op["factor"]]
    if op["addend"] is not None:
        y = y + context.values[op["addend"]]
    return y


def piecewise_linear(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]][..., None]
    shares = (x - x.new_tensor(op["bin_starts"])) / x.new_tensor(op["bin_widths"])
    # A number on a boundary moves with the bin that begins there, and not with both.
    return torch.where(shares >= 1, 1.0, shares.clamp(min=0)).flatten(-2)


def prelu(op: Json, context: Context) -> Tensor:
    return functional.prelu(context.values[op["input"]], context.parameters[op["slope"]])


def rescale(op: Json, context: Context) -> Tensor:
    return context.values[op["input"]] * op["scale"] + op["offset"]


def slice_columns(op: Json, context: Context) -> Tensor:
    return context.values[op["input"]].narrow(-1, op["start"], op["width"])


def sum_fields(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]]
    fields = x.unflatten(-1, [x.shape[-1] // op["width"], op["width"]])
    if op["gate"] is not None:
        fields = fields * context.values[op["gate"]].softmax(-1)[..., None]
    return fields.sum(-2)


ROW_OPS: dict[str, Callable[[Json, Context], Tensor]] = {
    "Activate": activate,
    "Affine": affine,
    "Convolution": convolution,
    "Dice": dice,
    "DotInteraction": dot_interaction,
    "EsmmProduct": esmm_product,
    "Fm": fm,
    "Gelu": gelu,
    "L2Normalize": l2_normalize,
    "LayerNorm": layer_norm,
    "Linear": linear,
    "MaxPool": max_pool,
    "MultiplyAdd": multiply_add,
    "PiecewiseLinear": piecewise_linear,
    "Prelu": prelu,
    "Rescale": rescale,
    "Slice": slice_columns,
    "SumFields": sum_fields,
}
