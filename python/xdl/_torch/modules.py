"""The user's `nn.Module`s: how they are made and traced, and how they run inside the graph.

A module's tensors lie in the flat vector like any other layer's, so the optimiser, the all-reduce
and checkpoints need not know of it. Each call lends them to the module.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from xdl._code import find, raised
from xdl._torch.context import Context
from xdl._torch.description import Json, is_trained
from xdl._torch.probes import are_alike, probe_module
from xdl._torch.random import seeded
from xdl.errors import Fault

CPU = torch.device("cpu")
# The made-up rows of a trace, by the lengths of their sequences.
SAMPLE_LENGTHS = [3, 1, 0, 2, 3]
# Up to here, a 32-bit float holds every whole number.
LARGEST_WHOLE_NUMBER = 1 << 24


@dataclass
class TracedTensor:
    name: str
    shape: list[int]
    is_trained: bool
    values: NDArray[np.float32]


@dataclass
class Trace:
    width: int
    is_sequence: bool
    tensors: list[TracedTensor]
    probe: list[float]


def fault(call: Json, cause: str, help: str | None = None) -> Fault:
    return Fault(f"layers.{call['layer']}.module", f"{call['class']} {cause}", help)


@contextmanager
def blamed(call: Json, help: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise fault(call, raised(error), help) from error


def sample_arguments(call: Json, padding: int = 0) -> list[Tensor]:
    """The same made-up rows each time, with so many more positions of padding."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.tensor(SAMPLE_LENGTHS)
    longest = max(SAMPLE_LENGTHS)
    mask = torch.arange(longest + padding) < lengths[:, None]
    arguments = []
    for argument in call["arguments"]:
        if not argument["is_sequence"]:
            arguments.append(torch.randn(len(lengths), argument["width"], generator=generator))
            continue
        x = torch.randn(len(lengths), longest, argument["width"], generator=generator)
        arguments += [nn.functional.pad(x, [0, 0, 0, padding]) * mask[..., None], mask]
    return arguments


def describe_arguments(call: Json) -> str:
    shapes = [
        f"[rows, length, {own['width']}] and its mask"
        if own["is_sequence"]
        else f"[rows, {own['width']}]"
        for own in call["arguments"]
    ]
    return f"`forward` gets {', then '.join(shapes)}"


def new_module(settings: Json, call: Json) -> nn.Module:
    """With first weights that depend on the seed and the layer's name alone."""
    module_class = find(call["class"], settings["code_folder"], f"layers.{call['layer']}.module")
    if not inspect.isclass(module_class) or not issubclass(module_class, nn.Module):
        raise fault(call, "is no subclass of torch.nn.Module")
    args = dict(call["args"])
    if "in_features" in inspect.signature(module_class).parameters:
        args.setdefault("in_features", sum(own["width"] for own in call["arguments"]))
    with seeded(CPU, settings["seed"], call["layer"]):
        with blamed(call, "its constructor gets `args`, and `in_features` if it takes that"):
            module: nn.Module = module_class(**args)
            module.eval()
        # A lazy module gets its tensors only now.
        with blamed(call, describe_arguments(call)), torch.no_grad():
            module(*sample_arguments(call))
    return module


def trace(settings: Json, call: Json) -> Trace:
    module = new_module(settings, call)
    tensors = stored_tensors(module, call)
    with blamed(call, describe_arguments(call)), seeded(CPU), torch.no_grad():
        y = module(*sample_arguments(call))
    check_shape(call, y)
    check_independence(module, call, y)
    probe = probe_of(module, call)
    if not are_alike(probe, probe_of(new_module(settings, call), call)):
        cause = "computes other values each time that it is made"
        raise fault(call, cause, "keep its random constants with `register_buffer`")
    return Trace(y.shape[-1] if y.dim() > 1 else 1, y.dim() == 3, tensors, probe)


def probe_of(module: nn.Module, call: Json) -> list[float]:
    with seeded(CPU):
        return probe_module(module, sample_arguments(call))


def check_shape(call: Json, y: object) -> None:
    leading = [[len(SAMPLE_LENGTHS)]]
    if any(own["is_sequence"] for own in call["arguments"]):
        leading.append([len(SAMPLE_LENGTHS), max(SAMPLE_LENGTHS)])
    help = "return [rows, width] or, for a sequence, [rows, length, width]"
    if not isinstance(y, Tensor) or not y.is_floating_point():
        raise fault(call, f"returns a {getattr(y, 'dtype', type(y).__name__)}", help)
    if list(y.shape) != leading[0] and list(y.shape[:-1]) not in leading or y.numel() == 0:
        raise fault(call, f"returns {list(y.shape)} for {len(SAMPLE_LENGTHS)} rows", help)


def check_independence(module: nn.Module, call: Json, y: Tensor) -> None:
    """A row's score must not depend on the rows that it is scored with."""
    is_real = torch.ones(len(y), dtype=torch.bool)
    if y.dim() == 3:
        is_real = torch.arange(y.shape[1]) < torch.tensor(SAMPLE_LENGTHS)[:, None]
    if not y[is_real].isfinite().all():
        help = "a sequence may be empty, so guard each division and softmax over its mask"
        raise fault(call, "returns NaN or an infinity", help)

    with blamed(call, describe_arguments(call)), seeded(CPU), torch.no_grad():
        longer = module(*sample_arguments(call, padding=2))
        fewer = module(*(argument[1:] for argument in sample_arguments(call)))
    longer = longer[:, : y.shape[1]] if y.dim() == 3 else longer
    if not are_close(y, longer, is_real):
        help = (
            "use the mask that follows each sequence, since the batch's longest row sets its length"
        )
        raise fault(call, "returns other values when its sequences have more padding", help)
    if not are_close(y[1:], fewer, is_real[1:]):
        help = "outside of training, use neither the batch's statistics nor random numbers"
        raise fault(call, "returns values for a row that depend on the other rows", help)


def are_close(one: Tensor, other: Tensor, is_real: Tensor) -> bool:
    is_alike = one.shape == other.shape
    return is_alike and torch.allclose(one[is_real], other[is_real], rtol=1e-3, atol=1e-4)


def stored_tensors(module: nn.Module, call: Json) -> list[TracedTensor]:
    """Those of its `state_dict`, each once, with the trained ones first."""
    tensors: dict[int, TracedTensor] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor) or tensor.is_complex():
            raise fault(
                call, f"has the state `{name}`, which is no real tensor", "make it a buffer"
            )
        values = tensor.detach().float().flatten()
        is_exact = tensor.is_floating_point() or (values.abs() < LARGEST_WHOLE_NUMBER).all()
        if not is_exact or not values.isfinite().all():
            help = "if it is a constant, register it with `persistent=False`"
            raise fault(call, f"has values in `{name}` that a checkpoint cannot hold", help)
        if values.numel():
            shape = list(tensor.shape) or [1]
            traced = TracedTensor(name, shape, tensor.requires_grad, values.contiguous().numpy())
            tensors.setdefault(id(tensor), traced)
    return sorted(tensors.values(), key=lambda tensor: not tensor.is_trained)


class ModuleOp:
    """Runs one module as an op."""

    def __init__(self, description: Json, op: Json, device: torch.device) -> None:
        self.module = new_module(description, op)
        self.device = device
        self.seed = description["seed"]
        self.momentum = description["statistics_momentum"]
        graph = description["graph"]
        self.axes = [graph["nodes"][node]["axis"] for node in op["inputs"]]
        self.layout = graph["layout"]
        self.places = {
            self.layout["parameters"][place]["name"].removeprefix(f"{op['layer']}."): place
            for place in op["tensors"]
        }
        stored = {name: self.layout["parameters"][at]["shape"] for name, at in self.places.items()}
        own = {tensor.name: tensor.shape for tensor in stored_tensors(self.module, op)}
        if differing := sorted(name for name in own | stored if own.get(name) != stored.get(name)):
            name = differing[0]
            cause = f"has `{name}` of {own.get(name)}, and the checkpoint of {stored.get(name)}"
            raise fault(op, cause, "import the version of the class that it was trained with")
        if not are_alike(description["probes"][op["layer"]], probe_of(self.module, op)):
            cause = "computes other values than when it was trained"
            raise fault(op, cause, "import the version of the class that it was trained with")
        self.own_tensors = self.module.to(device).state_dict()

    def __call__(self, op: Json, context: Context) -> Tensor:
        arguments: list[Tensor] = []
        for node, axis in zip(op["inputs"], self.axes):
            x = context.values[node]
            # Other nodes read the same value, and the module may work in place.
            arguments += [x.clone()] if axis is None else context.axis(axis).pad(x)
        lent = {name: self.lend(name, context) for name in self.places}
        self.module.train(context.training is not None)
        with blamed(op):
            if context.training:
                y = self.train(op, lent, arguments, context)
            else:
                y = torch.func.functional_call(self.module, lent, tuple(arguments))
        y = y.float() if y.dim() > 1 else y.float()[:, None]
        if y.shape[-1] != op["width"]:
            raise fault(op, f"returns {y.shape[-1]} columns, and was traced with {op['width']}")
        return y if op["axis"] is None else context.axis(op["axis"]).unpad(y)

    def lend(self, name: str, context: Context) -> Tensor:
        """One of its tensors from the flat vector, in the module's own shape and type."""
        like = self.own_tensors[name]
        tensor = context.parameters[self.places[name]].reshape(like.shape)
        if not like.is_floating_point():
            tensor = tensor.round()
        return tensor.to(like.dtype, copy=not is_trained(self.layout, self.places[name]))

    def train(
        self, op: Json, lent: dict[str, Tensor], arguments: list[Tensor], context: Context
    ) -> Tensor:
        assert context.training
        # Batch norm refuses a single row, which an epoch may end in.
        if len(arguments[0]) == 1:
            self.module.eval()
        with seeded(self.device, self.seed, op["layer"], context.training.batch_number):
            y = torch.func.functional_call(self.module, lent, tuple(arguments))
        for name, place in self.places.items():
            if is_trained(self.layout, place):
                continue
            # A running statistic moves only part of the way to what a batch has shown.
            before = context.parameters[place]
            change = lent[name].detach().float().view_as(before) - before
            context.training.statistics[place] = before + change / self.momentum
        return y
