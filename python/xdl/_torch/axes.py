"""The positions of a batch's sequences.

An op that treats each position by itself works on the last dimension, whatever comes before it.
The few that look along a sequence do so through an `Axis`, so the lowering holds for both layouts:

    Jagged   [positions, width]       one row's after another's; for training and scoring
    Padded   [rows, length, width]    no shape depends on a value; for ONNX
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# From the states and one position's inputs to the next states.
Cell: TypeAlias = Callable[[Tensor, Sequence[Tensor]], Tensor]
# From `[rows, length, width]` and its mask to `[rows, length, any width]`.
PaddedOp: TypeAlias = Callable[[Tensor, Tensor], Tensor]

# Sequences up to this length share one bucket. Longer ones go by the next power of two.
SHORTEST_BUCKET = 8


class Axis(Protocol):
    @property
    def lengths(self) -> Tensor:
        """`[rows]`."""

    @property
    def distances(self) -> Tensor:
        """For each position, how many follow it in its row."""

    def spread(self, vectors: Tensor) -> Tensor:
        """Gives each position its row's vector."""

    def sum(self, x: Tensor) -> Tensor:
        """`[rows, width]`."""

    def max(self, x: Tensor) -> Tensor:
        """`[rows, width]`, with minus infinity for a row that has no position."""

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`[rows, length, width]` with zeros after each row's end, and the mask of the rest."""

    def unpad(self, padded: Tensor) -> Tensor: ...

    def in_buckets(self, op: PaddedOp, x: Tensor) -> Tensor:
        """Applies an op to rows of about one length at a time. Its padding may hold anything."""

    def scan(self, cell: Cell, inputs: Sequence[Tensor], units: int) -> Tensor:
        """Each position's state, beginning from zeros."""


class Bucket(NamedTuple):
    """Some neighbours among the rows, as they stand with the longest first."""

    ranks: slice
    length: int


class Jagged:
    """It has the lengths on the host too, so that no shape waits for the device."""

    def __init__(self, lengths: Tensor, host_lengths: NDArray[np.int64]) -> None:
        self.lengths = lengths
        self.host_lengths = host_lengths
        self.positions = int(host_lengths.sum())
        self.longest = max(int(host_lengths.max(initial=0)), 1)

    def count_to(self, end: int) -> Tensor:
        return torch.arange(end, device=self.lengths.device)

    @cached_property
    def owners(self) -> Tensor:
        """Each position's row."""
        return torch.repeat_interleave(self.lengths, output_size=self.positions)

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def offsets(self) -> Tensor:
        """Each position's place in its row."""
        return self.count_to(self.positions) - self.starts[self.owners]

    @cached_property
    def distances(self) -> Tensor:
        return self.lengths[self.owners] - 1 - self.offsets

    @cached_property
    def longest_first(self) -> Tensor:
        return self.lengths.argsort(descending=True, stable=True)

    def spread(self, vectors: Tensor) -> Tensor:
        return vectors.index_select(0, self.owners)

    def sum(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(self.lengths), x.shape[1]).index_add(0, self.owners, x)

    def max(self, x: Tensor) -> Tensor:
        least = x.new_full((len(self.lengths), x.shape[1]), -torch.inf)
        return least.scatter_reduce(0, self.owners[:, None].expand_as(x), x, "amax")

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        zeros = x.new_zeros(len(self.lengths), self.longest, x.shape[1])
        mask = self.count_to(self.longest) < self.lengths[:, None]
        return zeros.index_put((self.owners, self.offsets), x), mask

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[self.owners, self.offsets]

    @cached_property
    def buckets(self) -> list[Bucket]:
        lengths = np.sort(self.host_lengths[self.host_lengths > 0])[::-1]
        levels = np.ceil(np.log2(np.maximum(lengths, SHORTEST_BUCKET)))
        starts = np.flatnonzero(np.diff(levels, prepend=0)).tolist()
        ends = [*starts[1:], len(lengths)]
        return [Bucket(slice(start, end), int(lengths[start])) for start, end in zip(starts, ends)]

    def in_buckets(self, op: PaddedOp, x: Tensor) -> Tensor:
        if not self.buckets:
            return self.unpad(op(*self.pad(x)))
        outputs = []
        # Where each row's first position lies among all buckets' outputs.
        firsts = torch.zeros_like(self.lengths)
        done = 0
        for ranks, length in self.buckets:
            rows = self.longest_first[ranks]
            places = (self.starts[rows, None] + self.count_to(length)).clamp(max=self.positions - 1)
            padded = x.index_select(0, places.flatten()).unflatten(0, places.shape)
            mask = self.count_to(length) < self.lengths[rows, None]
            outputs.append(op(padded, mask).flatten(0, 1))
            firsts[rows] = done + length * self.count_to(len(rows))
            done += places.numel()
        return torch.cat(outputs).index_select(0, firsts[self.owners] + self.offsets)

    def scan(self, cell: Cell, inputs: Sequence[Tensor], units: int) -> Tensor:
        """The longest rows come first, so those still running are the first rows of each step."""
        ended = np.bincount(self.host_lengths, minlength=self.longest + 1).cumsum()
        running = (len(self.host_lengths) - ended[:-1]).tolist()
        ranks = self.longest_first.argsort()
        by_time = (self.offsets * len(ranks) + ranks[self.owners]).argsort()
        steps = zip(*(x.index_select(0, by_time).split(running) for x in inputs))

        states = [inputs[0].new_zeros(running[0], units)]
        for rows, step_inputs in zip(running, steps):
            states.append(cell(states[-1][:rows], step_inputs))
        return torch.cat(states[1:]).index_select(0, by_time.argsort())


class Padded:
    """Pooling takes any mask. The other ops need each row's positions at its front."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        self.lengths = mask.sum(1)
        self.distances = (self.lengths[:, None] - mask.long().cumsum(1)).clamp(min=0)

    def spread(self, vectors: Tensor) -> Tensor:
        return vectors[:, None].expand(-1, self.mask.shape[1], -1)

    def sum(self, x: Tensor) -> Tensor:
        return self.pad(x)[0].sum(1)

    def max(self, x: Tensor) -> Tensor:
        return torch.where(self.mask[..., None], x, -torch.inf).amax(1)

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.where(self.mask[..., None], x, 0.0), self.mask

    def unpad(self, padded: Tensor) -> Tensor:
        return padded

    def in_buckets(self, op: PaddedOp, x: Tensor) -> Tensor:
        # A row with no position looks at its first, so that no softmax is over nothing.
        is_first = torch.arange(x.shape[1]) == 0
        return op(self.pad(x)[0], self.mask | is_first)

    def scan(self, cell: Cell, inputs: Sequence[Tensor], units: int) -> Tensor:
        from torch._higher_order_ops import scan

        def step(state: Tensor, step_inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
            state = cell(state, step_inputs)
            return state, state.clone()

        first = inputs[0].new_zeros(self.mask.shape[0], units)
        _, states = scan(step, first, [self.pad(x)[0].transpose(0, 1) for x in inputs])
        return states.transpose(0, 1)
