"""An embedding table in plain tensor operations, since ONNX has no hash table for large ones.

The sorted ids are the leaves of a static B-tree. A lookup gathers one node of each level and counts
the keys in it that are not above the id, so 100 million ids take six levels.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

FAN_OUT = 32
LARGEST_ID = np.iinfo(np.int64).max


class Table(nn.Module):
    rows: Tensor

    def __init__(self, ids: NDArray[np.int64], values: NDArray[np.float32], dim: int) -> None:
        """`ids` rise."""
        super().__init__()
        if not len(ids):
            ids = np.zeros(1, np.int64)
            values = np.zeros(dim, np.float32)
        self.register_buffer("rows", torch.from_numpy(values).view(-1, dim))
        # How many keys each level has, from the leaves up.
        self.counts: list[int] = []
        keys = ids
        while len(keys) > 1 or not self.counts:
            filled = np.pad(keys, (0, -len(keys) % FAN_OUT), constant_values=LARGEST_ID)
            self.register_buffer(
                f"level{len(self.counts)}", torch.from_numpy(filled).view(-1, FAN_OUT)
            )
            self.counts.append(len(keys))
            keys = keys[::FAN_OUT]

    def find(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Each id's place, and whether it has a row there. The second is `[..., 1]`."""
        places = torch.zeros_like(ids)
        for level in reversed(range(len(self.counts))):
            keys = functional.embedding(places, self.get_buffer(f"level{level}"))
            passed = (keys <= ids[..., None]).long().sum(-1)
            places = (places * FAN_OUT + passed - 1).clamp(0, self.counts[level] - 1)
        # The keys that fill the last node up are no ids.
        found = functional.embedding(places, self.get_buffer("level0").view(-1, 1))
        return places, found == ids[..., None]

    def forward(self, ids: Tensor) -> Tensor:
        """`[..., dim]`, with zeros for an id that has no row."""
        places, has_row = self.find(ids)
        return torch.where(has_row, functional.embedding(places, self.rows), 0.0)
