"""From an ONNX model's inputs to features, by the rules of `crates/data/src/encoding/`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from xdl._ids import NO_ID
from xdl._torch.axes import Padded
from xdl._torch.description import Json
from xdl._torch.features import Bag, Features
from xdl._torch.lookup import Table


@dataclass
class Ids:
    """Both are `[rows, length]`. A weight of 0 marks a position with no id."""

    ids: Tensor
    weights: Tensor


class RawInputs:
    """`tensors` has the model's inputs by name, and `signature` says what they are."""

    def __init__(self, signature: Json, tensors: dict[str, Tensor]) -> None:
        self.signature = signature
        self.tensors = tensors

    def features(self, description: Json, tables: Sequence[Table]) -> Features:
        graph = description["graph"]
        lists = [self.ids(reading) for reading in self.signature["sparse"]]
        groups = graph["paired_sequences"]
        axes = {node["axis"] for node in graph["nodes"]} - {None}
        lone = [[axis] for axis in sorted(axes) if not any(axis in group for group in groups)]
        masks = {}
        for group in groups + lone:
            aligned, mask = line_up([lists[feature] for feature in group])
            if (history := description["next_item_history"]) in group:
                table = tables[description["feature_tables"][history]]
                aligned, mask = without_unknown(aligned, aligned[group.index(history)], table)
            for feature, own in zip(group, aligned):
                lists[feature] = own
                masks[feature] = mask

        sparse = []
        for feature, (own, table) in enumerate(zip(lists, description["feature_tables"])):
            axis = Padded(masks.get(feature, own.weights != 0))
            sparse.append(Bag(tables[table](own.ids), own.weights[..., None], axis))
        return Features(sparse, [self.dense(reading) for reading in self.signature["dense"]])

    def numbers(self, input: Json) -> Tensor:
        """`[rows, width]`, with NaN for a null."""
        x = self.tensors[input["name"]]
        if input["element"] == "int64":
            x = torch.where(x == NO_ID, torch.nan, x.double())
        return x[:, None] if input["shape"] == "single" else x

    def dense(self, reading: Json) -> Tensor:
        x = self.numbers(self.signature["inputs"][reading["input"]]).double()
        x = torch.where(x.isnan(), x.new_tensor(reading["default"]), x)
        if reading["is_log1p"]:
            x = x.sign() * x.abs().log1p()
        return (x * x.new_tensor(reading["scale"]) + x.new_tensor(reading["offset"])).float()

    def ids(self, reading: Json) -> Ids:
        """A list's ids stand at its right end, so that lists of different widths line up."""
        input = self.signature["inputs"][reading["input"]]
        if reading["boundaries"] is not None:
            x = self.numbers(input)
            buckets = (x >= x.new_tensor(reading["boundaries"])).long().sum(1, keepdim=True)
            return Ids(buckets, (~x.isnan()).float())
        name = input["name"]
        ids = self.tensors[name]
        weights = self.tensors[f"{name}.weights"] if input["has_weights"] else 1.0
        weights = torch.where(ids == NO_ID, 0.0, weights)
        if input["shape"] == "single":
            return Ids(ids[:, None], weights[:, None])

        # One more position leaves no dimension empty, which runtimes handle badly.
        width = ids.shape[1]
        lengths = self.tensors[f"{name}.lengths"][:, None]
        distances = width - torch.arange(width + 1)
        places = lengths - 1 - distances
        is_kept = places >= 0
        if reading["max_length"] is not None:
            is_kept = is_kept & (distances < reading["max_length"])
        places = places.clamp(min=0)
        ids = functional.pad(ids, [0, 1]).gather(1, places)
        weights = functional.pad(weights, [0, 1]).gather(1, places)
        return Ids(ids, torch.where(is_kept, weights, 0.0))


def line_up(group: list[Ids]) -> tuple[list[Ids], Tensor]:
    """Gives paired sequences one length, and moves the positions that have any id to the front."""
    length = group[0].ids.shape[1]
    for own in group[1:]:
        length = torch.sym_max(length, own.ids.shape[1])
    group = [Ids(widened(own.ids, length), widened(own.weights, length)) for own in group]
    is_kept = torch.stack([own.weights != 0 for own in group]).long().sum(0) > 0

    kept = is_kept.long()
    lengths = kept.sum(1, keepdim=True)
    places = torch.where(is_kept, kept.cumsum(1), lengths + (1 - kept).cumsum(1)) - 1
    moved = [
        Ids(own.ids.scatter(1, places, own.ids), own.weights.scatter(1, places, own.weights))
        for own in group
    ]
    return moved, torch.arange(length) < lengths


def without_unknown(group: list[Ids], history: Ids, table: Table) -> tuple[list[Ids], Tensor]:
    """As `crates/inference/src/known_histories.rs`."""
    _, has_row = table.find(history.ids)
    stays = has_row[..., 0] | (history.weights == 0)
    return line_up([Ids(own.ids, torch.where(stays, own.weights, 0.0)) for own in group])


def widened(x: Tensor, length: int) -> Tensor:
    """With zeros in front."""
    places = torch.arange(length) + (x.shape[1] - length)
    return torch.where(places >= 0, x.index_select(1, places.clamp(min=0)), 0)
