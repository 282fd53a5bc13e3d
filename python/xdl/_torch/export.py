"""A checkpoint as one ONNX model: its tables, its transforms, its tower and its calibration."""

import contextlib
import json
import logging
import os
import tempfile
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.export import Dim

from xdl import _native
from xdl._ids import METADATA_KEY, width_of
from xdl._torch.context import Context
from xdl._torch.description import Json, parameter_views
from xdl._torch.lookup import Table
from xdl._torch.lowering import Lowering
from xdl._torch.raw_inputs import RawInputs
from xdl.errors import Error, UsageError

OPSET = 20
# Protocol buffers end at 2 GiB. This leaves room for the graph.
MOST_INLINE_BYTES = 2_000_000_000
# Tracing takes a size of 0 or 1, or two that are equal, to hold for all inputs.
SAMPLE_ROWS = 2


class Scorer(nn.Module):
    """From raw inputs to each task's scores."""

    def __init__(self, checkpoint: _native.Checkpoint, description: Json, signature: Json) -> None:
        super().__init__()
        self.description = description
        self.signature = signature
        self.input_names = list(sample_inputs(signature))
        self.lowering = Lowering(description, torch.device("cpu"))
        self.user_modules = nn.ModuleList(op.module for op in self.lowering.modules.values())
        names = description["table_names"]
        self.tables = nn.ModuleList(Table(*checkpoint.table(name)) for name in names)
        flat = torch.from_numpy(checkpoint.dense_weights())
        views = parameter_views(description["graph"]["layout"], flat)
        self.dense = nn.ParameterList(
            nn.Parameter(own.clone(), requires_grad=False) for own in views
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = RawInputs(self.signature, dict(zip(self.input_names, tensors)))
        features = inputs.features(self.description, cast(list[Table], list(self.tables)))
        logits = self.lowering.run(Context({}, list(self.dense), features=features))
        tasks = self.description["tasks"]
        logits = calibrated(logits, tasks, self.description["calibration"])
        return tuple(scores(task["loss"], own) for task, own in zip(tasks, logits))


def calibrated(logits: list[Tensor], tasks: list[Json], calibration: Json) -> list[Tensor]:
    """As `calibrate` in `crates/inference/src/calibration.rs`."""
    logits = list(logits)
    for at, task in enumerate(tasks):
        if outputs := calibration.get(task["name"]):
            scales = torch.tensor([own["scale"] for own in outputs])
            logits[at] = logits[at] * scales + torch.tensor([own["shift"] for own in outputs])
    for at, task in enumerate(tasks if calibration else []):
        while task["given"] is not None:
            logits[at] = torch.minimum(logits[at], logits[task["given"]])
            task = tasks[task["given"]]
    return logits


def scores(loss: str, logits: Tensor) -> Tensor:
    """`[rows]`, or `[rows, outputs]` if there are several."""
    if loss in ["in_batch_softmax", "next_item"]:
        queries, candidates = logits.chunk(2, 1)
        return (queries * candidates).sum(1)
    if loss == "softmax":
        return logits.softmax(1)
    # Runtimes' own sigmoid is an approximation, under which small scores would tie.
    y = 1 / (1 + torch.exp(-logits)) if loss == "logistic" else logits.clone()
    return y[:, 0] if y.shape[1] == 1 else y


def sample_inputs(signature: Json) -> dict[str, tuple[Tensor, dict[int, Any]]]:
    """For each of the model's inputs, a value to trace with, and the dimensions that are free."""
    rows = Dim("rows")
    inputs: dict[str, tuple[Tensor, dict[int, Any]]] = {}
    for at, input in enumerate(signature["inputs"]):
        name = input["name"]
        shape = [SAMPLE_ROWS]
        free: dict[int, Any] = {0: rows}
        if input["shape"] == "list":
            shape.append(SAMPLE_ROWS + 1 + at)
            free[1] = Dim(f"length_{at}")
        elif input["shape"] != "single":
            shape.append(width_of(input))
        inputs[name] = (torch.ones(shape, dtype=getattr(torch, input["element"])), free)
        if input["shape"] == "list":
            inputs[f"{name}.lengths"] = (torch.ones(SAMPLE_ROWS, dtype=torch.int64), {0: rows})
        if input["has_weights"]:
            inputs[f"{name}.weights"] = (torch.ones(shape), free)
    return inputs


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The exporter's remarks are about its own workings."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def trace(scorer: Scorer) -> Any:
    samples, free = zip(*sample_inputs(scorer.signature).values())
    try:
        with silenced(), torch.no_grad():
            return torch.onnx.export(
                scorer.eval(),
                samples,
                dynamic_shapes=(free,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        if not scorer.user_modules:
            raise
        cause = str(error.__cause__ or error).strip().split("\n\n")[0]
        help = (
            "write the `torch` layers so that `torch.export` can trace them for any number of rows"
        )
        raise Error(f"PyTorch cannot export the model: {cause}\n  help: {help}") from error


def name_values(graph: Any, names: list[str]) -> None:
    """Inputs and outputs get the `names`. No value inside the graph may have one of them."""
    ends = [*graph.inputs, *graph.outputs]
    for value in [
        *graph.initializers.values(),
        *(own for node in graph.all_nodes() for own in node.outputs),
    ]:
        while value.name in names:
            value.name += "_inner"
    for value, name in zip(ends, names, strict=True):
        value.name = name


def save(program: Any, output: Path, is_large: bool) -> None:
    """No file appears before it is whole, and the model's own comes last."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as folder:
            program.save(Path(folder, output.name), external_data=is_large)
            for file in sorted(Path(folder).iterdir(), reverse=True):
                file.replace(output.with_name(file.name))
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error


def check_representable(description: Json) -> None:
    """Refuses what happens to a batch before the lowering sees it, and `RawInputs` does not do."""
    instead = "score it with `xdl predict` or `xdl serve`, or train it without"
    if features := description["item_features"]:
        key = f"tasks.{description['tasks'][0]['name']}.item_features"
        cause = f"an ONNX model has no catalogue in which to find an item's `{features[0]}`"
        raise UsageError(f"{key}: {cause}\n  help: {instead} `item_features`")
    if features := description["time_gaps"]:
        cause = "an ONNX model cannot take a list of times"
        raise UsageError(f'dense.{features[0]}: {cause}\n  help: {instead} `transform = "gaps"`')


def export(checkpoint: _native.Checkpoint, output: str | os.PathLike[str], allow_code: bool) -> str:
    """Returns what to tell the user."""
    if "://" in str(output) or Path(output).is_dir():
        raise UsageError(f"{output} is no local file\n  help: name one, such as model.onnx")
    description = json.loads(checkpoint.describe(allow_code))
    check_representable(description)
    columns = json.dumps(description["columns"])
    signature = json.loads(_native.Signature(columns).describe())
    scorer = Scorer(checkpoint, description, signature)
    program = trace(scorer)

    output_names = [task["name"] for task in description["tasks"]]
    name_values(program.model.graph, scorer.input_names + output_names)
    program.model.metadata_props[METADATA_KEY] = columns
    # Each node would otherwise hold the paths and the lines that it was traced from.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    is_large = sum(own.nbytes for own in scorer.state_dict().values()) > MOST_INLINE_BYTES
    save(program, Path(output), is_large)

    files = f"{output} and {output}.data" if is_large else str(output)
    lines = [f"exported {checkpoint.path} to {files}", "", *describe_inputs(signature)]
    lines += ["", f"outputs: {', '.join(output_names)}"]
    if "lookups" in tomllib.loads(checkpoint.model):
        lines.append("it holds no side tables: join their columns to the rows that you feed it")
    return "\n".join(lines)


def describe_inputs(signature: Json) -> list[str]:
    table = [["input", "type", "shape", "feed it"]]
    for input in signature["inputs"]:
        name = input["name"]
        shape = {"single": "[rows]", "list": "[rows, length]"}.get(str(input["shape"]))
        shape = shape or f"[rows, {width_of(input)}]"
        source = "from xdl.ids()" if input["needs_ids"] else "as it is"
        table.append([name, input["element"], shape, source])
        if input["shape"] == "list":
            table.append([f"{name}.lengths", "int64", "[rows]", source])
        if input["has_weights"]:
            table.append([f"{name}.weights", "float32", shape, source])
    widths = [max(map(len, column)) for column in zip(*table)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
