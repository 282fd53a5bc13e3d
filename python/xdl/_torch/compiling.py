"""`torch.compile`, for the stretches of the graph in which it can fuse something.

Sequences change their shapes with each batch, and take them from the host. So only runs of row
ops are compiled, each once, for any number of rows.
"""

import types
from collections.abc import Callable

import torch
from torch import Tensor

from xdl._torch.context import Context
from xdl._torch.description import Json
from xdl._torch.row_ops import ROW_OPS

Tensors = dict[int, Tensor]


def run_stretch(
    ops: list[Json], wanted: list[int], values: Tensors, parameters: list[Tensor], is_bf16: bool
) -> Tensors:
    context = Context(dict(values), parameters, is_bf16)
    for op in ops:
        context.values[op["node"]] = ROW_OPS[op["type"]](op, context)
    return {node: context.values[node] for node in wanted}


def compile_stretch(ops: list[Json], wanted: list[int]) -> Callable[[Context], None]:
    """`wanted` are the nodes among `ops` that something else reads."""
    own = {op["node"] for op in ops}
    reads = sorted({node for op in ops for node in op["reads"]} - own)
    # PyTorch keeps only a few compilations of one code object, so each stretch gets its own.
    code = run_stretch.__code__.replace(co_name=f"nodes_from_{ops[0]['node']}")
    compiled = torch.compile(types.FunctionType(code, globals()))

    def run(context: Context) -> None:
        values = {node: context.values[node] for node in reads}
        for value in values.values():
            torch._dynamo.maybe_mark_dynamic(value, 0)
        context.values.update(compiled(ops, wanted, values, context.parameters, context.is_bf16))

    return run
