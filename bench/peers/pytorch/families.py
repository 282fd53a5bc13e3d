"""DeepFM, DCN-V2, DIEN and BST for the race, written to be fast in PyTorch.

A graph cannot hold a batch's changing steps and groups, so the sequence models compile their parts.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.common import DIM, Split
from peers.pytorch.models import Batch, Linear, criteo_batch, mlp

WIDTH = 2 * DIM
CRITEO_WIDTH = 26 * DIM + 13
# BST's samples are sorted by length, and each group is padded to its own longest: about 6%.
GROUP = 64
HEADS = 2

Compile = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]


class DeepFm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.deep = mlp([CRITEO_WIDTH, 256, 128, 64, 1])

    def forward(self, embedded: Tensor, weights: Tensor, dense: Tensor) -> Tensor:
        x = embedded.view(-1, 26, DIM)
        pairs = (x.sum(1).square().sum(1) - embedded.square().sum(1)) / 2
        return self.deep(torch.cat([embedded, dense], dim=1)).squeeze(1) + pairs + weights.sum(1)


def deepfm_batch(split: Split, rows: np.ndarray) -> Batch:
    batch = criteo_batch(split, rows)
    return Batch(batch.label, batch.ids * 2, batch.inputs)


class DcnV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cross = nn.ModuleList(Linear(CRITEO_WIDTH, CRITEO_WIDTH) for _ in range(2))
        self.deep = mlp([CRITEO_WIDTH, 256, 128])
        self.top = Linear(CRITEO_WIDTH + 128, 1)

    def forward(self, embedded: Tensor, dense: Tensor) -> Tensor:
        x = first = torch.cat([embedded, dense], dim=1)
        for layer in self.cross:
            x = first * layer(x) + x
        return self.top(torch.cat([x, self.deep(first).relu()], dim=1)).squeeze(1)


class Attention(nn.Module):
    """DIN's weights for a softmax, with the first layer folded. Padding has a mask of 0."""

    def __init__(self, units: list[int]) -> None:
        super().__init__()
        self.score = mlp([4 * WIDTH, *units, 1], nn.Sigmoid)

    def forward(self, q: Tensor, k: Tensor, owner: Tensor, mask: Tensor) -> Tensor:
        first, *rest = self.score
        wq, wk, wdiff, wprod = first.weight.chunk(4, dim=1)
        x = torch.cat([k, q.index_select(0, owner) * k], dim=1)
        hidden = first.apply_weights(x, torch.cat([wk - wdiff, wprod], dim=1), None)
        hidden = hidden + first.apply_weights(q, wq + wdiff, first.bias).index_select(0, owner)
        for layer in rest:
            hidden = layer(hidden)
        weights = hidden.exp() * mask
        totals = torch.zeros(q.shape[0], 1).index_add(0, owner, weights).clamp_min(1e-18)
        return weights / totals.index_select(0, owner)


def cell(x: Tensor, h: Tensor, weight: Tensor, bias: Tensor, score: Tensor | None) -> Tensor:
    xr, xz, xn = x.chunk(3, 1)
    hr, hz, hn = F.linear(h, weight, bias).chunk(3, 1)
    update = (-xz - hz).sigmoid()
    new = (xn + (xr + hr).sigmoid() * hn).tanh()
    return torch.lerp(h, new, update if score is None else update * score)


def next_loss(states: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
    return (F.softplus(-(states * items).sum(1)) + F.softplus((states * negatives).sum(1))).mean()


class Dien(nn.Module):
    """On PyTorch's packed layout, which has no padding."""

    def __init__(self, compiled: Compile | None) -> None:
        super().__init__()
        self.gru = nn.GRU(WIDTH, WIDTH)
        self.augru = nn.GRUCell(WIDTH, WIDTH)
        self.attention = Attention([80, 40])
        self.top = mlp([5 * DIM, 200, 80, 1], nn.PReLU)
        parts: list[Callable[..., Tensor]] = [cell, next_loss, self.attention.forward]
        self.cell, self.next_loss, self.weigh = map(compiled, parts) if compiled else parts
        self.is_eager = compiled is None
        self.auxiliary = torch.zeros(())

    def steps(self, x: Tensor, sizes: list[int], scores: Tensor | None) -> list[Tensor]:
        wx, wh, bx, bh = (self.gru if scores is None else self.augru).parameters()
        each = [None] * len(sizes) if scores is None else scores.split(sizes)
        states = [torch.zeros(sizes[0], WIDTH)]
        for step, score in zip(self.top[0].apply_weights(x, wx, bx).split(sizes), each):
            states.append(self.cell(step, states[-1][: len(step)], wh, bh, score))
        return states[1:]

    def forward(self, user: Tensor, items: Tensor, *layout: Tensor) -> Tensor:
        steps, owner, before = layout
        rows = len(user)
        q, k = items.split([rows, len(items) - rows])
        sizes = steps.tolist()
        if self.is_eager:
            states = self.gru(nn.utils.rnn.PackedSequence(k, steps))[0].data
        else:
            states = torch.cat(self.steps(k, sizes, None))
        if torch.is_grad_enabled():
            later = k[sizes[0] :]
            negatives = later.roll(len(later) // 2, 0)
            self.auxiliary = self.next_loss(states.index_select(0, before), later, negatives)
        evolved = self.steps(states, sizes, self.weigh(q, states, owner, torch.ones(1)))
        ends = [h[going_on:] for h, going_on in zip(evolved, [*sizes[1:], 0])]
        last = torch.cat([*reversed(ends), torch.zeros(rows - sizes[0], WIDTH)])
        return self.top(torch.cat([user, q, last], dim=1)).squeeze(1)


class Bst(nn.Module):
    def __init__(self, compiled: Compile | None) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(100, WIDTH))
        self.qkv = Linear(WIDTH, 3 * WIDTH)
        self.out = Linear(WIDTH, WIDTH)
        self.inner = mlp([WIDTH, 2 * WIDTH, WIDTH])
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.attention = Attention([36])
        self.top = mlp([5 * DIM, 200, 80, 1], nn.PReLU)
        self.finish = compiled(self.after_attention) if compiled else self.after_attention

    def after_attention(self, user: Tensor, q: Tensor, x: Tensor, *rest: Tensor) -> Tensor:
        mixed, owner, mask = rest
        x = self.norms[0](x + self.out(mixed))
        x = self.norms[1](x + self.inner(x))
        interest = torch.zeros_like(q).index_add(0, owner, self.attention(q, x, owner, mask) * x)
        return self.top(torch.cat([user, q, interest], dim=1)).squeeze(1)

    def forward(self, user: Tensor, items: Tensor, *layout: Tensor) -> Tensor:
        widths, owner, distance, mask = layout
        q, k = items.split([len(user), len(items) - len(user)])
        sizes = (widths * GROUP).tolist()
        x = k + self.positions.index_select(0, distance)
        mixed = []
        for group, own in zip(self.qkv(x).split(sizes), ((mask - 1) * 1e9).split(sizes)):
            heads = group.view(GROUP, -1, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4).unbind()
            out = F.scaled_dot_product_attention(*heads, own.view(GROUP, 1, 1, -1))
            mixed.append(out.transpose(1, 2).reshape(-1, WIDTH))
        return self.finish(user, q, x, torch.cat(mixed), owner, mask)


def sequence_batch(split: Split, rows: np.ndarray, packed: bool) -> Batch:
    """The longest histories come first, laid out step by step or in padded groups."""
    lengths = np.diff(split["offsets"])[rows]
    order = np.argsort(-lengths, kind="stable")
    rows = rows[order]
    lengths = lengths[order]
    if packed:
        step, owner = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        sizes = np.bincount(step)
        layout = [sizes, owner, np.flatnonzero(step + 1 < lengths[owner])]
    else:
        widths = np.maximum(lengths[::GROUP], 1)
        owner, step = np.nonzero(np.arange(widths[0]) < widths.repeat(GROUP)[:, None])
        distance = lengths[owner] - 1 - step
        layout = [widths, owner, distance.clip(0), (distance >= 0)[:, None].astype(np.float32)]
    is_real = step < lengths[owner]
    history = split["history"][(split["offsets"][rows][owner] + step) * is_real] * is_real[:, None]
    ids = [split["user"][rows], np.concatenate([split["target"][rows], history])]
    return Batch(
        torch.from_numpy(split["label"][rows]),
        [torch.from_numpy(x).long() for x in ids],
        [torch.from_numpy(np.ascontiguousarray(x)) for x in layout],
    )
