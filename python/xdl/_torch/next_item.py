"""The loss of a next-item task, whose formulas are in `crates/executor/src/next_item/`.

The logits are never all in memory: each block of targets goes through its softmax and back at once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

# A block has about this many logits. A CPU's stay in its cache, and a GPU wants few large kernels.
BLOCK_LOGITS = {"cpu": 1 << 20, "cuda": 1 << 26}
# With fewer, a block's products would spend their time on reading the negatives.
LEAST_BLOCK_TARGETS = 64


@dataclass
class NextItems:
    """A batch's targets and negatives. An item is given as its row of the items' stack."""

    positions: Tensor
    """Each target's place among all positions of the history."""
    next_items: Tensor
    masked_starts: Tensor
    """For each target, the first of the positions whose items are no negatives for it."""
    masked_lengths: Tensor
    history: Tensor
    """Each position's item. A gap has the stack's row of zeros."""
    negatives: Tensor
    weights: Tensor
    """Each target's share of the loss."""
    corrections: Tensor
    """What is added to each negative's logit."""
    host_masked_lengths: NDArray[np.int64]


def next_item_softmax(
    states: Tensor, stack: Tensor, batch: NextItems, temperature: float
) -> Tensor:
    """`states` is `[positions, dim]`, and `stack` has the items' vectors."""
    queries = states.index_select(0, batch.positions) / temperature
    own_logits = (queries * stack.index_select(0, batch.next_items)).sum(1)
    negatives = stack.index_select(0, batch.negatives)
    return BlockedSoftmax.apply(queries, negatives, own_logits, Masks(batch, len(stack)), batch)


class Masks:
    """The columns that each target leaves out. The column after the negatives' stands for none."""

    def __init__(self, batch: NextItems, stack_rows: int) -> None:
        self.batch = batch
        self.no_column = len(batch.negatives)
        columns = batch.negatives.new_full([stack_rows], self.no_column)
        columns[batch.negatives] = torch.arange(self.no_column, device=columns.device)
        self.of_history = columns[batch.history]
        self.of_next_items = columns[batch.next_items]

    def columns(self, block: slice) -> Tensor:
        """`[targets, most masked + 1]`."""
        batch = self.batch
        longest = int(batch.host_masked_lengths[block].max())
        offsets = torch.arange(longest, device=batch.history.device)
        positions = (batch.masked_starts[block, None] + offsets).clamp(max=len(batch.history) - 1)
        is_masked = offsets < batch.masked_lengths[block, None]
        seen = torch.where(is_masked, self.of_history[positions], self.no_column)
        return torch.cat([seen, self.of_next_items[block, None]], 1)


class BlockedSoftmax(torch.autograd.Function):
    """The forward pass finds the gradients too, so that no logit is kept or computed again."""

    @staticmethod
    def forward(
        context: Any,
        queries: Tensor,
        negatives: Tensor,
        own_logits: Tensor,
        masks: Masks,
        batch: NextItems,
    ) -> Tensor:
        # One more item, of zeros, makes a last column for each target's own logit.
        items = functional.pad(negatives, [0, 0, 0, 1])
        corrections = functional.pad(batch.corrections, [0, 1])
        losses = torch.empty_like(own_logits)
        d_own_logits = torch.empty_like(own_logits)
        d_queries = torch.empty_like(queries)
        d_items = torch.zeros_like(items)

        block_targets = max(BLOCK_LOGITS[queries.device.type] // len(items), LEAST_BLOCK_TARGETS)
        for first in range(0, len(queries), block_targets):
            block = slice(first, first + block_targets)
            logits = functional.linear(queries[block], items, corrections)
            logits.scatter_(1, masks.columns(block), -torch.inf)
            logits[:, -1] = own_logits[block]
            shifts = logits.amax(1)
            powers = logits.sub_(shifts[:, None]).exp_()
            of_negatives = powers[:, :-1].sum(1)
            totals = of_negatives + powers[:, -1]
            losses[block] = totals.log() + (shifts - own_logits[block])

            factors = batch.weights[block] / totals
            d_own_logits[block] = -factors * of_negatives
            d_queries[block] = (powers @ items) * factors[:, None]
            d_items.addmm_(powers.T, queries[block] * factors[:, None])
        context.save_for_backward(d_queries, d_items[:-1], d_own_logits)
        return (losses * batch.weights).sum()

    @staticmethod
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (d_loss,) = d_outputs
        return (*(gradient * d_loss for gradient in context.saved_tensors), None, None)
