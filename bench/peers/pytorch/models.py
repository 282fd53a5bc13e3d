"""The benchmark models in PyTorch, with interchangeable kernels that compute the same function."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers.common import DIM, EMBEDDING_INIT, EMBEDDING_LR, EPS, Split

JAGGED_BUCKET = 512


class TorchTables(nn.Module):
    """One sparse nn.Embedding per field, to be trained by torch.optim.Adagrad."""

    def __init__(self, sizes: list[int], init: float = EMBEDDING_INIT) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(n, DIM, padding_idx=0, sparse=True) for n in sizes)
        for table in self.tables:
            nn.init.uniform_(table.weight[1:], -init, init)

    def prepare(self, ids: Tensor) -> Tensor:
        """Turn [n, fields] indices into the layout that forward wants."""
        return ids.T.contiguous()

    def forward(self, ids: Tensor) -> Tensor:
        return torch.cat([table(rows) for table, rows in zip(self.tables, ids)], dim=1)


class FbgemmTables(nn.Module):
    """TorchRec's table-batched embeddings; Adagrad is fused into the backward pass."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        self.tables = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(n, DIM, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for n in sizes],
            optimizer=tbe.OptimType.EXACT_ADAGRAD,
            learning_rate=EMBEDDING_LR,
            eps=EPS,
            bounds_check_mode=tbe.BoundsCheckMode.NONE,
        )
        for weight in self.tables.split_embedding_weights():
            weight.uniform_(-EMBEDDING_INIT, EMBEDDING_INIT)[0] = 0
        self.offsets = torch.arange(0)

    def prepare(self, ids: Tensor) -> Tensor:
        if len(self.offsets) <= ids.numel():
            self.offsets = torch.arange(ids.numel() + 1)
        return ids.T.flatten()

    def forward(self, ids: Tensor) -> Tensor:
        return self.tables(ids, self.offsets[: len(ids) + 1])


class FlatTables(nn.Module):
    """All fields in one matrix; exact Adagrad in the backward pass, without sorting ids."""

    def __init__(self, sizes: list[int], dim: int = DIM) -> None:
        super().__init__()
        self.dim = dim
        self.starts = torch.tensor([0, *sizes[:-1]]).cumsum(0)
        self.weight = torch.empty(sum(sizes), dim).uniform_(-EMBEDDING_INIT, EMBEDDING_INIT)
        self.weight[self.starts] = 0
        self.squares = torch.zeros_like(self.weight)
        self.scratch = np.zeros(sum(sizes), np.int32)

    def prepare(self, ids: Tensor) -> Tensor:
        return ids + self.starts

    def forward(self, ids: Tensor) -> Tensor:
        out = self.weight.index_select(0, ids.view(-1)).view(len(ids), -1).requires_grad_()
        out.register_hook(
            lambda grad: self.update(ids.view(-1).numpy(), grad.reshape(-1, self.dim))
        )
        return out

    def update(self, ids: np.ndarray, grad: Tensor) -> None:
        positions = np.arange(len(ids), dtype=np.int32)
        self.scratch[ids] = positions
        unique = ids[self.scratch[ids] == positions]
        self.scratch[unique] = positions[: len(unique)]
        rows = torch.from_numpy(unique)
        slots = torch.from_numpy(self.scratch[ids]).long()
        grad = torch.zeros(len(rows), self.dim).index_add_(0, slots, grad)
        self.adagrad(self.weight, self.squares, rows, grad)

    @staticmethod
    @torch.compile
    def adagrad(weight: Tensor, squares: Tensor, rows: Tensor, grad: Tensor) -> None:
        total = squares[rows] + grad * grad
        squares[rows] = total
        weight[rows] = weight[rows] - EMBEDDING_LR * grad / (total.sqrt() + EPS)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias in f32; about twice as fast as MKL on AMD with AVX-512."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def onednn_gradients(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weight and bias gradients as a 1x1 convolution, which needs no transposed copies."""
    grad, x = (t.reshape(1, len(t), 1, -1).permute(0, 3, 1, 2) for t in (grad, x))
    geometry = [len(weight)], [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    _, dw, db = torch.ops.aten.convolution_backward(
        grad, x, weight[:, :, None, None], *geometry, [False, True, True]
    )
    return dw.flatten(1), db


# Opaque operators, because torch.compile lowers oneDNN's linear for frozen weights only.
torch.library.define("peer::linear", "(Tensor x, Tensor w, Tensor? b) -> Tensor")
torch.library.impl("peer::linear", "cpu", onednn_linear)
torch.library.register_fake("peer::linear", lambda x, w, b: x.new_empty(x.shape[0], w.shape[0]))
torch.library.define("peer::grads", "(Tensor g, Tensor x, Tensor w) -> (Tensor, Tensor)")
torch.library.impl("peer::grads", "cpu", onednn_gradients)
torch.library.register_fake("peer::grads", lambda g, x, w: (w.new_empty(w.shape), w.sum(1)))


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.ops.peer.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        dx = torch.ops.peer.linear(grad, weight.T, None) if ctx.needs_input_grad[0] else None
        dw, db = torch.ops.peer.grads(grad, x, weight)
        return dx, dw, db if ctx.needs_input_grad[2] else None


class Linear(nn.Linear):
    """nn.Linear that goes through oneDNN when `tuned` is set and the layer is wide."""

    tuned = False

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_weights(x, self.weight, self.bias)

    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not self.tuned:
            return F.linear(x, weight, bias)
        if len(weight) == 1:
            return (x * weight).sum(1, keepdim=True) + bias
        return OneDnnLinear.apply(x, weight, bias)


def mlp(widths: list[int], activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers with an activation between them and none at the end."""
    layers = [layer for pair in pairwise(widths) for layer in (Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class DeepCtr(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top = mlp([26 * DIM + 13, 256, 128, 64, 1])

    def forward(self, embedded: Tensor, dense: Tensor) -> Tensor:
        return self.top(torch.cat([embedded, dense], dim=1)).squeeze(1)


class PairDots(torch.autograd.Function):
    """Dot products of all distinct vector pairs; backward is one gather and one bmm."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, pairs: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(vectors, inverse)
        return (vectors @ vectors.mT).flatten(1).index_select(1, pairs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        vectors, inverse = ctx.saved_tensors
        symmetric = F.pad(grad, (1, 0)).index_select(1, inverse).view(-1, 27, 27)
        return symmetric @ vectors, None, None


class Dlrm(nn.Module):
    def __init__(self, tuned: bool) -> None:
        super().__init__()
        self.tuned = tuned
        self.bottom = mlp([13, 512, 256, 64, DIM])
        self.top = mlp([DIM + 351, 512, 256, 1])
        self.i, self.j = torch.tril_indices(27, 27, -1)
        inverse = torch.zeros(27, 27, dtype=torch.long)
        inverse[self.i, self.j] = torch.arange(1, 352)
        self.pairs = self.i * 27 + self.j
        self.inverse = (inverse + inverse.T).flatten()

    def forward(self, embedded: Tensor, dense: Tensor) -> Tensor:
        bottom = self.bottom(dense).relu()
        vectors = torch.cat([bottom, embedded], dim=1).view(-1, 27, DIM)
        if self.tuned:
            dots = PairDots.apply(vectors, self.pairs, self.inverse)
        else:
            dots = (vectors @ vectors.mT)[:, self.i, self.j]
        return self.top(torch.cat([bottom, dots], dim=1)).squeeze(1)


class Segments(torch.autograd.Function):
    """Sum history rows per sample (pool) or repeat a sample's row; each is the other's adjoint."""

    @staticmethod
    def run(x: Tensor, owner: Tensor, starts: Tensor, pool: bool) -> Tensor:
        if pool:
            return F.embedding_bag(torch.arange(x.shape[0]), x.contiguous(), starts, mode="sum")
        return x.index_select(0, owner)

    @staticmethod
    def forward(ctx: Any, x: Tensor, owner: Tensor, starts: Tensor, pool: bool) -> Tensor:
        ctx.save_for_backward(owner, starts)
        ctx.pool = pool
        return Segments.run(x, owner, starts, pool)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        owner, starts = ctx.saved_tensors
        return Segments.run(grad, owner, starts, not ctx.pool), None, None, None


class Din(nn.Module):
    """DIN; `attention` is padded, jagged, folded (jagged, half the first layer) or none."""

    def __init__(self, attention: str) -> None:
        super().__init__()
        self.attention = attention
        if attention != "none":
            self.score = mlp([8 * DIM, 80, 40, 1], nn.Sigmoid)
        self.top = mlp([(5 if attention == "none" else 7) * DIM, 200, 80, 1], nn.PReLU)

    def forward(self, user: Tensor, items: Tensor, mask: Tensor, *segments: Tensor) -> Tensor:
        q, k = items.split([user.shape[0], items.shape[0] - user.shape[0]])
        pooled = self.jagged(q, k, mask, *segments) if segments else self.padded(q, k, mask)
        return self.top(torch.cat([user, q, *pooled], dim=1)).squeeze(1)

    def padded(self, q: Tensor, k: Tensor, mask: Tensor) -> list[Tensor]:
        k = k.view(*mask.shape, -1) * mask[..., None]
        if self.attention == "none":
            return [k.sum(1)]
        q = q[:, None].expand_as(k)
        scores = self.score(torch.cat([q, k, q - k, q * k], dim=2).flatten(0, 1))
        weights = scores.view_as(mask).masked_fill(mask == 0, -1e9).softmax(1)
        return [(weights[..., None] * k).sum(1), k.sum(1)]

    def jagged(self, q: Tensor, k: Tensor, mask: Tensor, *segments: Tensor) -> list[Tensor]:
        def pool(x: Tensor) -> Tensor:
            return Segments.apply(x, *segments, True)

        def spread(x: Tensor) -> Tensor:
            return Segments.apply(x, *segments, False)

        k = k * mask
        each = spread(q)
        if self.attention == "folded":
            first = self.score[0]
            wq, wk, wdiff, wprod = first.weight.chunk(4, dim=1)
            weight = torch.cat([wk - wdiff, wprod], dim=1)
            hidden = first.apply_weights(torch.cat([k, each * k], dim=1), weight, None)
            hidden = hidden + spread(first.apply_weights(q, wq + wdiff, first.bias))
        else:
            hidden = self.score[0](torch.cat([each, k, each - k, each * k], dim=1))
        for layer in list(self.score)[1:]:
            hidden = layer(hidden)
        # Scores are bounded by the last layer's L1 norm, so exp needs no max shift.
        weights = hidden.exp() * mask
        return [pool(weights * k) / pool(weights).clamp_min(1e-18), pool(k)]


@dataclass
class Batch:
    """Labels, one index tensor per table group, and the model's remaining inputs."""

    label: Tensor
    ids: list[Tensor]
    inputs: list[Tensor]


def criteo_batch(split: Split, rows: np.ndarray) -> Batch:
    label, ids, dense = (torch.from_numpy(split[key][rows]) for key in ("label", "ids", "dense"))
    return Batch(label, [ids.long()], [dense])


def din_batch(split: Split, rows: np.ndarray, padded: bool) -> Batch:
    """Pad each history to the longest, or only their total length, to bound the shapes seen."""
    first = split["offsets"][rows]
    lengths = split["offsets"][rows + 1] - first
    starts = lengths.cumsum() - lengths
    total = int(lengths.sum())
    if padded:
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        segments = []
    else:
        mask = np.arange((total // JAGGED_BUCKET + 1) * JAGGED_BUCKET)[:, None] < total
        owner = np.repeat(np.arange(len(rows)), lengths)
        segments = [np.pad(owner, (0, len(mask) - total), constant_values=len(rows) - 1), starts]
    history = np.zeros((mask.size, 2), np.int64)
    history[mask.ravel()] = split["history"][np.repeat(first - starts, lengths) + np.arange(total)]
    ids = [split["user"][rows].astype(np.int64), np.concatenate([split["target"][rows], history])]
    return Batch(
        torch.from_numpy(split["label"][rows]),
        [torch.from_numpy(x) for x in ids],
        [torch.from_numpy(x) for x in (mask.astype(np.float32), *segments)],
    )
