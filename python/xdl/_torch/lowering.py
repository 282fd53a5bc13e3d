"""The one lowering of a graph to PyTorch. Training, scoring and the ONNX export all run it."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from xdl._torch.batch_ops import BATCH_OPS
from xdl._torch.compiling import compile_stretch
from xdl._torch.context import Context
from xdl._torch.description import Json
from xdl._torch.modules import ModuleOp
from xdl._torch.row_ops import ROW_OPS

Stage = Callable[[Context], None]


class Lowering:
    def __init__(self, description: Json, device: torch.device) -> None:
        graph = description["graph"]
        self.outputs: list[int] = graph["outputs"]
        self.training_outputs = self.outputs + [loss["node"] for loss in graph["auxiliary_losses"]]
        if description["next_item_states"] is not None:
            self.training_outputs.append(description["next_item_states"])
        self.ops = [with_shapes(description, node) for node in range(len(graph["nodes"]))]
        self.modules = {
            op["node"]: ModuleOp(description, op, device)
            for op in self.ops
            if op["type"] == "Module"
        }
        self.scoring = [self.stage(op) for op in self.needed_for(self.outputs)]
        self.set_compiled(False)

    def needed_for(self, outputs: list[int]) -> list[Json]:
        needed = set(outputs)
        for op in reversed(self.ops):
            if op["node"] in needed:
                needed.update(op["reads"])
        return [op for op in self.ops if op["node"] in needed]

    def stage(self, op: Json) -> Stage:
        run = self.modules.get(op["node"]) or (ROW_OPS | BATCH_OPS)[op["type"]]
        return partial(run_op, run, op)

    def set_compiled(self, is_compiled: bool) -> None:
        """Scoring is never compiled: it is over too soon."""
        self.training: list[Stage] = []
        ops = self.needed_for(self.training_outputs)
        for are_row_ops, group in itertools.groupby(ops, lambda op: op["type"] in ROW_OPS):
            stretch = list(group)
            if not is_compiled or not are_row_ops:
                self.training += map(self.stage, stretch)
                continue
            own = {op["node"] for op in stretch}
            read = {node for op in ops if op["node"] not in own for node in op["reads"]}
            wanted = sorted(own & read.union(self.training_outputs))
            self.training.append(compile_stretch(stretch, wanted))

    def run(self, context: Context) -> list[Tensor]:
        """Each task's logits. In training, what else the losses read is left in the context."""
        for stage in self.training if context.training else self.scoring:
            stage(context)
        return [context.values[node] for node in self.outputs]


def run_op(run: Callable[[Json, Context], Tensor], op: Json, context: Context) -> None:
    context.values[op["node"]] = run(op, context)


def with_shapes(description: Json, index: int) -> Json:
    """A node's op, with all that the functions of the ops need to know of the node."""
    nodes = description["graph"]["nodes"]
    node = nodes[index]
    reads = description["node_inputs"][index]
    input_axes = (nodes[other]["axis"] for other in reads)
    return node["op"] | {
        "node": index,
        "reads": reads,
        "width": node["width"],
        "axis": node["axis"],
        "input_axis": next((axis for axis in input_axes if axis is not None), None),
    }
