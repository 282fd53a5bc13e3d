"""Takes apart the two buffers that `python/src/torch/packing.rs` has laid a batch out in."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from xdl._torch.axes import Jagged
from xdl._torch.description import Json
from xdl._torch.features import Bag, Features
from xdl._torch.losses import Targets
from xdl._torch.next_item import NextItems
from xdl._torch.transfer import Transfer


class BatchLayout:
    """What all batches of one model have in common."""

    def __init__(self, description: Json) -> None:
        graph = description["graph"]
        dims = [table["dim"] for table in graph["tables"]]
        tables = description["feature_tables"]
        by_table = sorted(range(len(tables)), key=tables.__getitem__)
        # For each stack, its width and the features that read it, in the order of their slots.
        self.stacks = {
            dim: [feature for feature in by_table if dims[tables[feature]] == dim]
            for dim in sorted(set(dims))
        }
        self.sequences = {node["axis"] for node in graph["nodes"]}
        self.dense_widths: list[int] = description["dense_widths"]
        nodes = enumerate(graph["nodes"])
        self.dropouts = [index for index, node in nodes if node["op"]["type"] == "Dropout"]
        self.tasks = len(graph["task_losses"])


class Batch:
    """Its pieces must be taken in the order in which they lie."""

    def __init__(self, layout: BatchLayout, shape: Json, transfer: Transfer) -> None:
        self.layout = layout
        self.rows: int = shape["rows"]
        self.positions: list[int] = shape["positions"]
        integers, floats = transfer.upload()
        sizes = shape["integer_sizes"]
        self.integers = iter(zip(integers.split(sizes), transfer.integers.used.split(sizes)))
        self.floats: Iterator[Tensor] = iter(floats.split(shape["float_sizes"]))
        # The tables' distinct rows, whose gradients go back to the model servers.
        self.stacks = [next(self.floats).view(-1, dim).detach() for dim in layout.stacks]

    def take_features(self) -> Features:
        embeddings: dict[int, Tensor] = {}
        # One gather for each stack, so that its gradient is one scatter.
        for stack, features in zip(self.stacks, self.layout.stacks.values()):
            slots, _ = next(self.integers)
            sizes = [self.positions[feature] for feature in features]
            embeddings.update(zip(features, stack.index_select(0, slots).split(sizes)))
        sparse = [self.take_bag(feature, embeddings[feature]) for feature in sorted(embeddings)]
        dense = [next(self.floats).view(self.rows, width) for width in self.layout.dense_widths]
        return Features(sparse, dense)

    def take_bag(self, feature: int, embeddings: Tensor) -> Bag:
        lengths, host_lengths = next(self.integers)
        weights = next(self.floats)
        axis = None
        if len(lengths):
            axis = Jagged(lengths, host_lengths.numpy())
        elif feature in self.layout.sequences:
            axis = Jagged(lengths.new_ones(self.rows), np.ones(self.rows, np.int64))
        return Bag(embeddings, weights[:, None] if len(weights) else None, axis)

    def take_dropout_seeds(self) -> dict[int, Tensor]:
        return {node: next(self.integers)[0] for node in self.layout.dropouts}

    def take_targets(self) -> list[Targets]:
        targets = []
        for _ in range(self.layout.tasks):
            candidates = next(self.integers)[0]
            labels = next(self.floats).view(self.rows, -1)
            weights = next(self.floats)
            targets.append(Targets(labels, weights[:, None] if len(weights) else None, candidates))
        return targets

    def take_next_items(self) -> NextItems:
        positions, _ = next(self.integers)
        next_items, _ = next(self.integers)
        masked_starts, _ = next(self.integers)
        masked_lengths, host_masked_lengths = next(self.integers)
        return NextItems(
            positions,
            next_items,
            masked_starts,
            masked_lengths,
            history=next(self.integers)[0],
            negatives=next(self.integers)[0],
            weights=next(self.floats),
            corrections=next(self.floats),
            host_masked_lengths=host_masked_lengths.numpy(),
        )

    def stack_of_width(self, dim: int) -> Tensor:
        return self.stacks[list(self.layout.stacks).index(dim)]
