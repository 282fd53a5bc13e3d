"""The ops that see more than one row: features, sequences, batch statistics and dropout.

`crates/graph/src/ops/` defines them. An op's `axis` is that of its output, and `input_axis` that of
the first sequence that it reads.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from xdl._torch.axes import Axis
from xdl._torch.causal_attention import causal_attention
from xdl._torch.context import Context
from xdl._torch.description import Json
from xdl._torch.features import pool
from xdl._torch.random import uniform_draws
from xdl._torch.row_ops import ACTIVATIONS, product


def operand_value(operand: Json, context: Context) -> Tensor:
    assert context.features
    if "node" in operand:
        return context.values[operand["node"]]
    if "dense" in operand:
        return context.features.dense[operand["dense"]["feature"]]
    bag = context.features.sparse[operand["sparse"]["feature"]]
    pooling = operand["sparse"]["pooling"]
    if pooling is None or bag.axis is None:
        return bag.weighted()
    return pool(bag.axis, bag.embeddings, bag.weights, pooling)


def concat(op: Json, context: Context) -> Tensor:
    parts = [operand_value(part["operand"], context) for part in op["parts"]]
    y = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
    return y.roll(-(len(y) // 2), 0) if op["is_rolled"] else y


def batch_norm(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]]
    mean = context.parameters[op["running_mean"]]
    variance = context.parameters[op["running_variance"]]
    if context.training and len(x) >= 2:
        variance, mean = torch.var_mean(x, 0, correction=0)
        statistics = context.training.statistics
        statistics[op["running_mean"]] = mean.detach()
        statistics[op["running_variance"]] = variance.detach() * (len(x) / (len(x) - 1))
    return (x - mean) * torch.rsqrt(variance + op["eps"])


def dropout(op: Json, context: Context) -> Tensor:
    x = context.values[op["input"]]
    if not context.training:
        return x
    draws = uniform_draws(context.training.dropout_seeds[op["node"]], x.shape[1])
    return x * (draws >= op["rate"]) / (1 - op["rate"])


def din_linear(op: Json, context: Context) -> Tensor:
    """`W [q, k, q - k, q * k]`, with the query's part computed once for each row."""
    axis = context.axis(op["axis"])
    query = context.values[op["query"]]
    keys = context.values[op["keys"]]
    of_query, of_keys, of_differences, of_products = context.parameters[op["weight"]].chunk(4, 1)
    by_row = product(query, of_query + of_differences, context.parameters[op["bias"]], context)
    pairs = torch.cat([keys, axis.spread(query) * keys], -1)
    weight = torch.cat([of_keys - of_differences, of_products], 1)
    y = product(pairs, weight, None, context) + axis.spread(by_row)
    return ACTIVATIONS[op["activation"]](y)


def gru(op: Json, context: Context) -> Tensor:
    axis = context.axis(op["input_axis"])
    weight = context.parameters[op["weight"]]
    bias = context.parameters[op["bias"]]
    units = op["width"]

    def cell(state: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[0]
        h = functional.linear(state, weight, bias)
        gates = torch.sigmoid(x[:, : 2 * units] + h[:, : 2 * units])
        new = torch.tanh(x[:, 2 * units :] + gates[:, :units] * h[:, 2 * units :])
        update = 1 - gates[:, units:]
        if len(inputs) > 1:
            update = update * inputs[1]
        return state + update * (new - state)

    nodes = [op["input"]] if op["attention"] is None else [op["input"], op["attention"]]
    states = axis.scan(cell, [context.values[node] for node in nodes], units)
    if op["attention"] is None:
        return states
    return last_of_each_row(axis, states)


def last_of_each_row(axis: Axis, x: Tensor) -> Tensor:
    return axis.sum(torch.where(axis.distances[..., None] == 0, x, 0.0))


def last_position(op: Json, context: Context) -> Tensor:
    return last_of_each_row(context.axis(op["input_axis"]), context.values[op["input"]])


def next_item_loss(op: Json, context: Context) -> Tensor:
    has_next = context.axis(op["axis"]).distances[:, None] > 0
    states = context.values[op["states"]]
    positive, negative = (
        (states * context.values[op[items]].roll(-1, 0)).sum(1, keepdim=True)
        for items in ["positives", "negatives"]
    )
    losses = functional.softplus(-positive) + functional.softplus(negative)
    return losses * has_next / has_next.sum().clamp(min=1)


def position_embedding(op: Json, context: Context) -> Tensor:
    embeddings = context.parameters[op["embeddings"]]
    distances = context.axis(op["axis"]).distances.clamp(max=len(embeddings) - 1)
    return context.values[op["input"]] + functional.embedding(distances, embeddings)


def self_attention(op: Json, context: Context) -> Tensor:
    heads = op["heads"]
    dtype = torch.bfloat16 if context.is_bf16 else torch.float32

    def attend(x: Tensor, mask: Tensor) -> Tensor:
        parts = x.to(dtype).unflatten(-1, [3, heads, op["width"] // heads])
        queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind()
        y = functional.scaled_dot_product_attention(queries, keys, values, mask[:, None, None])
        return y.transpose(1, 2).flatten(2).float()

    return context.axis(op["axis"]).in_buckets(attend, context.values[op["input"]])


def sequence_pool(op: Json, context: Context) -> Tensor:
    weights = None if op["weights"] is None else context.values[op["weights"]]
    return pool(context.axis(op["input_axis"]), context.values[op["input"]], weights, op["pooling"])


def sequence_softmax(op: Json, context: Context) -> Tensor:
    axis = context.axis(op["axis"])
    x = context.values[op["input"]]
    powers = torch.exp(x - axis.spread(axis.max(x.detach())))
    return powers / axis.spread(axis.sum(powers))


BATCH_OPS: dict[str, Callable[[Json, Context], Tensor]] = {
    "BatchNorm": batch_norm,
    "CausalAttention": causal_attention,
    "Concat": concat,
    "DinLinear": din_linear,
    "Dropout": dropout,
    "Gru": gru,
    "LastPosition": last_position,
    "NextItemLoss": next_item_loss,
    "PositionEmbedding": position_embedding,
    "SelfAttention": self_attention,
    "SequencePool": sequence_pool,
    "SequenceSoftmax": sequence_softmax,
}
