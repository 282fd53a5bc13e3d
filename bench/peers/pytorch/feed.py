"""The feed ranker in PyTorch: flat, or rewritten to do its user's work once for each request.

Both compute the same function. All fields are bags of rows of one matrix, laid out so that a single
lookup writes the first layer's input with no concatenation:

    flat      [rows, 41 user fields + 3 histories + 13 item fields]
    shared    [requests, 41 + 3], then [rows, 13]
"""

import argparse
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers import common
from peers.common import DIM
from peers.pytorch import models
from workloads import FEED_HISTORIES, FEED_ITEM_FIELDS, FEED_USER_FIELDS, auc

BATCH = 4096
USER_IDS = 1 + len(FEED_USER_FIELDS)
USER_BAGS = USER_IDS + len(FEED_HISTORIES)
ITEM_BAGS = 1 + len(FEED_ITEM_FIELDS)
UNITS = [256, 128, 64, 1]


@dataclass
class Bags:
    """Bag `b` sums the rows `ids[offsets[b] : offsets[b + 1]]`, and `bag` names each id's bag.

    The bags in `histories` are means, so they are multiplied by `scales` [histories, 1].
    """

    ids: Tensor
    offsets: Tensor
    bag: Tensor
    histories: Tensor
    scales: Tensor


@dataclass
class Batch:
    """When sharing, `segments` has each row's request, and each request's first row."""

    label: Tensor
    bags: Bags
    segments: list[Tensor]


def make_bags(split: common.Split, users: np.ndarray, rows: np.ndarray, share: bool) -> Bags:
    """Lay out the user's bags of the rows `users`, and the item's bags of the rows `rows`."""
    numbers = np.arange(len(users) * USER_BAGS + len(rows) * ITEM_BAGS)
    if share:
        user_bags = numbers[: len(users) * USER_BAGS].reshape(-1, USER_BAGS)
        item_bags = numbers[len(users) * USER_BAGS :].reshape(-1, ITEM_BAGS)
    else:
        user_bags, item_bags = np.hsplit(numbers.reshape(len(rows), -1), [USER_BAGS])
    histories = user_bags[:, USER_IDS:]
    lengths = np.ones(len(numbers), np.int32)
    for name, bags in zip(FEED_HISTORIES, histories.T):
        lengths[bags] = split[f"{name}_offsets"][users + 1] - split[f"{name}_offsets"][users]
    offsets = np.r_[0, lengths.cumsum()].astype(np.int32)

    ids = np.empty(offsets[-1], np.int32)
    ids[offsets[user_bags[:, :USER_IDS]]] = split["user"][users]
    ids[offsets[item_bags]] = split["item"][rows]
    for name, bags in zip(FEED_HISTORIES, histories.T):
        sources = ranges(split[f"{name}_offsets"][users], lengths[bags])
        ids[ranges(offsets[bags], lengths[bags])] = split[name][sources]
    bag = np.repeat(numbers.astype(np.int32), lengths)
    scales = 1 / np.maximum(lengths[histories.reshape(-1, 1)], 1).astype(np.float32)
    return Bags(*map(torch.from_numpy, (ids, offsets, bag, histories.flatten(), scales)))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges of these starts and lengths, end to end."""
    ends = lengths.cumsum()
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1])


def make_batch(split: common.Split, rows: np.ndarray, share: bool) -> Batch:
    label = torch.from_numpy(split["label"][rows])
    if not share:
        return Batch(label, make_bags(split, rows, rows, share), [])
    request = split["request"][rows]
    is_first = np.r_[True, request[1:] != request[:-1]]
    starts = np.flatnonzero(is_first)
    segments = [torch.from_numpy(is_first.cumsum() - 1), torch.from_numpy(starts)]
    return Batch(label, make_bags(split, rows[starts], rows, share), segments)


class BagTable:
    """One matrix under exact Adagrad. Its gradient is pooled as its rows are, so that no tensor
    has a row for each id of a history."""

    def __init__(self, rows: int) -> None:
        self.weight = torch.empty(rows, DIM).uniform_(-common.EMBEDDING_INIT, common.EMBEDDING_INIT)
        self.squares = torch.zeros_like(self.weight)

    def pool(self, bags: Bags) -> Tensor:
        out = F.embedding_bag(
            bags.ids, self.weight, bags.offsets, mode="sum", include_last_offset=True
        )
        return self.average(out, bags)

    def update(self, bags: Bags, grad: Tensor) -> None:
        ids, order = bags.ids.sort(stable=True)
        is_first = np.empty(len(ids), bool)
        is_first[0] = True
        np.not_equal(ids.numpy()[1:], ids.numpy()[:-1], out=is_first[1:])
        starts = torch.from_numpy(np.flatnonzero(is_first))
        sources = bags.bag.index_select(0, order)
        sums = F.embedding_bag(sources, self.average(grad, bags), starts.int(), mode="sum")
        models.FlatTables.adagrad(self.weight, self.squares, ids.index_select(0, starts), sums)

    @staticmethod
    def average(sums: Tensor, bags: Bags) -> Tensor:
        means = sums.index_select(0, bags.histories).mul_(bags.scales)
        return sums.index_copy_(0, bags.histories, means)


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top = models.mlp([(USER_BAGS + ITEM_BAGS) * DIM, *UNITS])

    def forward(self, pooled: Tensor, *segments: Tensor) -> Tensor:
        if not segments:
            return self.top(pooled.view(BATCH, -1)).squeeze(1)
        first, *rest = self.top
        user, item = pooled.split([pooled.shape[0] - BATCH * ITEM_BAGS, BATCH * ITEM_BAGS])
        user_weight, item_weight = first.weight.split([USER_BAGS * DIM, ITEM_BAGS * DIM], dim=1)
        user = user.view(-1, USER_BAGS * DIM)
        of_user = first.apply_weights(user, user_weight.contiguous(), first.bias)
        of_item = first.apply_weights(item.view(BATCH, -1), item_weight.contiguous(), None)
        hidden = of_item + models.Segments.apply(of_user, *segments, False)
        for layer in rest:
            hidden = layer(hidden)
        return hidden.squeeze(1)


class Trainer:
    """The table, the dense network, its optimizer and ready-made batches."""

    batch_size = BATCH

    def __init__(self, args: argparse.Namespace) -> None:
        torch.manual_seed(0)
        self.rows, train, test = common.load_feed(args.data_dir)
        self.table = BagTable(self.rows)
        self.net = Ranker()
        for layer in self.net.modules():
            if isinstance(layer, models.Linear):
                layer.tuned = args.gemm == "onednn"
        self.train = self.batches(train, args.share, args.steps)
        self.test = self.batches(test, args.share, None)
        self.optimizer = torch.optim.Adam(self.net.parameters(), common.DENSE_LR, fused=True)
        self.loss = torch.compile(self.eager_loss) if args.compile else self.eager_loss

    @staticmethod
    def batches(split: common.Split, share: bool, limit: int | None) -> list[Batch]:
        """Full batches in file order, which keeps a request's rows together."""
        rows = np.arange(len(split["label"]) // BATCH * BATCH).reshape(-1, BATCH)
        return [make_batch(split, batch, share) for batch in rows[:limit]]

    def eager_loss(self, label: Tensor, *inputs: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.net(*inputs), label)

    def step(self, batch: Batch) -> None:
        pooled = self.table.pool(batch.bags).requires_grad_()
        self.loss(batch.label, pooled, *batch.segments).backward()
        self.table.update(batch.bags, pooled.grad)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def test_auc(self) -> float:
        scores = [self.net(self.table.pool(batch.bags), *batch.segments) for batch in self.test]
        labels = [batch.label for batch in self.test]
        return auc(torch.cat(labels).numpy(), torch.cat(scores).numpy())
