"""DCN-V2 and BST in plain PyTorch, with the tower on a device and the tables in host memory.

All fields share one matrix, so a step has one lookup, one pinned copy each way and one sparse
Adagrad update. The tower has autocast, fused Adam and, if asked, torch.compile. Histories cross
without padding, and are padded on the device.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers import common
from peers.pytorch.models import mlp
from workloads import MAX_HISTORY


@dataclass(frozen=True)
class Shape:
    """The sizes that a model has on both sides of a race."""

    dim: int
    units: list[int]
    """The hidden layers of DCN-V2's deep part, or of the last MLP."""
    cross_depth: int
    heads: int
    transformer_units: int
    attention_units: int


@dataclass
class Batch:
    label: Tensor
    ids: Tensor
    inputs: list[Tensor]
    inverse: Tensor | None = None
    """If `ids` are distinct, the place among them of each id that the tower reads."""


class DcnV2(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = 26 * shape.dim + 13
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(shape.cross_depth))
        self.deep = mlp([width, *shape.units])
        self.top = nn.Linear(width + shape.units[-1], 1)

    def arrange(self, rows: Tensor, dense: Tensor) -> list[Tensor]:
        return [rows.view(len(dense), -1), dense]

    def forward(self, embedded: Tensor, dense: Tensor) -> Tensor:
        x = first = torch.cat([embedded, dense], dim=1)
        for layer in self.cross:
            x = first * layer(x) + x
        return self.top(torch.cat([x, self.deep(first).relu()], dim=1)).squeeze(1)


class Bst(nn.Module):
    """Histories are padded at their start, so a column is a distance from the newest item."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = 2 * shape.dim
        self.positions = nn.Parameter(torch.zeros(MAX_HISTORY, width))
        self.block = nn.TransformerEncoderLayer(
            width, shape.heads, shape.transformer_units, dropout=0.0, batch_first=True
        )
        self.score = mlp([4 * width, shape.attention_units, 1], nn.Sigmoid)
        self.top = mlp([5 * shape.dim, *shape.units, 1], nn.PReLU)

    def arrange(self, rows: Tensor, mask: Tensor, places: Tensor) -> list[Tensor]:
        """Gives the batch a fixed shape, so that `forward` is compiled once."""
        count = len(mask)
        width = 2 * rows.shape[1]
        user, target, history = rows.split([count, 2 * count, 2 * len(places)])
        padded = rows.new_zeros(mask.numel(), width).index_copy(0, places, history.view(-1, width))
        return [user, target.view(count, width), padded.view(count, -1, width), mask]

    def forward(self, user: Tensor, target: Tensor, history: Tensor, mask: Tensor) -> Tensor:
        padding = ~mask
        padding[:, -1] = False  # An empty history must attend to something.
        k = self.block(history + self.positions, src_key_padding_mask=padding)
        q = target[:, None].expand_as(k)
        scores = self.score(torch.cat([q, k, q - k, q * k], dim=2)).squeeze(2)
        weights = scores.masked_fill(padding, -torch.inf).softmax(1) * mask
        interest = (weights[..., None] * k).sum(1)
        return self.top(torch.cat([user, target, interest], dim=1)).squeeze(1)


def criteo_batch(split: common.Split, rows: np.ndarray, starts: np.ndarray) -> Batch:
    ids = (split["ids"][rows] + starts).ravel()
    label, dense = (torch.from_numpy(split[key][rows]) for key in ("label", "dense"))
    return Batch(label, torch.from_numpy(ids), [dense])


def history_batch(split: common.Split, rows: np.ndarray, starts: np.ndarray) -> Batch:
    """`rows` are consecutive."""
    offsets = split["offsets"][rows[0] : rows[-1] + 2]
    mask = np.arange(MAX_HISTORY) >= MAX_HISTORY - np.diff(offsets)[:, None]
    items = np.concatenate([split["target"][rows], split["history"][offsets[0] : offsets[-1]]])
    ids = np.concatenate([split["user"][rows, 0], (items + starts[1:]).ravel()])
    inputs = [torch.from_numpy(mask), torch.from_numpy(np.flatnonzero(mask))]
    return Batch(torch.from_numpy(split["label"][rows]), torch.from_numpy(ids), inputs)


def load(model: str, data_dir: Path, batch_size: int) -> tuple[int, list[Batch]]:
    """Return the rows of all tables together, and the full batches in file order."""
    read = common.load_din if model == "bst" else common.load_criteo
    make_batch = history_batch if model == "bst" else criteo_batch
    sizes, train, _ = read(data_dir)
    starts = np.cumsum([0, *sizes[:-1]])
    rows = np.arange(len(train["label"]) // batch_size * batch_size).reshape(-1, batch_size)
    return sum(sizes), [make_batch(train, own, starts) for own in rows]


def with_distinct_ids(batch: Batch) -> Batch:
    """Each row then crosses once, and the device sums its gradients."""
    ids, inverse = batch.ids.unique(return_inverse=True)
    return Batch(batch.label, ids, batch.inputs, inverse)


def pinned(batch: Batch) -> Batch:
    inputs = [tensor.pin_memory() for tensor in batch.inputs]
    inverse = None if batch.inverse is None else batch.inverse.pin_memory()
    return Batch(batch.label.pin_memory(), batch.ids, inputs, inverse)


class Trainer:
    """The table, the tower, their optimisers and ready-made batches."""

    def __init__(
        self,
        net: DcnV2 | Bst,
        table_shape: tuple[int, int],
        batches: list[Batch],
        *,
        device: str,
        is_bf16: bool,
        is_compiled: bool,
    ) -> None:
        self.device = device
        self.is_bf16 = is_bf16
        self.is_gpu = device == "cuda"
        self.batches = [pinned(batch) for batch in batches] if self.is_gpu else batches
        self.net = net.to(device)
        self.forward = torch.compile(self.net) if is_compiled else self.net
        limit = common.EMBEDDING_INIT
        self.table = torch.empty(table_shape).uniform_(-limit, limit)
        most = max(len(batch.ids) for batch in batches), table_shape[1]
        self.rows = torch.empty(most, pin_memory=self.is_gpu)
        self.gradients = torch.empty(most, pin_memory=self.is_gpu)
        self.dense = torch.optim.Adam(self.net.parameters(), common.DENSE_LR, fused=True)
        self.sparse = torch.optim.Adagrad([self.table], common.EMBEDDING_LR, eps=common.EPS)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    @torch.sparse.check_sparse_tensor_invariants(False)
    def step(self, batch: Batch) -> Tensor:
        """Return the loss, which stays on the device."""
        count = len(batch.ids)
        staged = torch.index_select(self.table, 0, batch.ids, out=self.rows[:count])
        rows = self.upload(staged).detach().requires_grad_()
        read = rows if batch.inverse is None else F.embedding(self.upload(batch.inverse), rows)
        inputs = self.net.arrange(read, *map(self.upload, batch.inputs))
        with torch.autocast(self.device, torch.bfloat16, enabled=self.is_bf16):
            logits = self.forward(*inputs)
        loss = F.binary_cross_entropy_with_logits(logits.float(), self.upload(batch.label))
        loss.backward()

        # This copy is the step's one wait. The device then runs Adam while the host runs Adagrad.
        gradients = self.gradients[:count].copy_(rows.grad)
        self.dense.step()
        self.dense.zero_grad()
        self.table.grad = torch.sparse_coo_tensor(
            batch.ids[None], gradients, self.table.shape, is_coalesced=batch.inverse is not None
        )
        self.sparse.step()
        return loss.detach()

    def clock(self) -> float:
        if self.is_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def time_epoch(self, warm_up: int) -> tuple[float, float]:
        """Return the samples a second and the mean loss, both after `warm_up` batches."""
        for batch in self.batches[:warm_up]:
            self.step(batch)
        timed = self.batches[warm_up:]
        start = self.clock()
        losses = [self.step(batch) for batch in timed]
        seconds = self.clock() - start
        return sum(len(batch.label) for batch in timed) / seconds, float(torch.stack(losses).mean())
