"""Train and evaluate `zoo.Network` on the data that its model file names."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from peers.pytorch.zoo import Network, Rows, Spec
from workloads import auc

Columns = dict[str, list[Any]]


@cache
def read(path: str) -> Columns:
    return pq.read_table(path).to_pydict()


def ids_of(model: Spec, name: str, data: Columns) -> list[list[Hashable]]:
    spec = model["sparse"].get(name, {})
    if "cross" in spec:
        return [
            list(product(*row)) for row in zip(*(ids_of(model, n, data) for n in spec["cross"]))
        ]

    def ids(cell: Any) -> list[Hashable]:
        if cell is None or cell != cell:
            return []
        if "boundaries" in spec:
            return [bisect_right(spec["boundaries"], cell)]
        if "separator" in spec:
            return cell.split(spec["separator"])
        return cell[-spec.get("max_length", 0) :] if isinstance(cell, list) else [cell]

    return [ids(cell) for cell in data[spec.get("column", name)]]


class Ftrl(torch.optim.Optimizer):
    """Algorithm 1 of McMahan et al., "Ad Click Prediction"; torch.optim has none."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                grad = weight.grad
                alpha = group["lr"]
                before = state.get("n", torch.zeros_like(weight))
                n = state["n"] = before + grad.square()
                z = state["z"] = (
                    state.get("z", 0) + grad - (n.sqrt() - before.sqrt()) / alpha * weight
                )
                shrunk = -torch.nn.functional.softshrink(z, group["l1"])
                new = shrunk / ((group["beta"] + n.sqrt()) / alpha + group["l2"])
                weight.copy_(torch.where(n > 0, new, weight))


def optimizer(spec: Spec, weights: list[Tensor]) -> torch.optim.Optimizer:
    """Adagrad and FTRL leave a row with no gradient as it is, so tables can be plain tensors."""
    if spec["type"] == "ftrl":
        return Ftrl(weights, spec)
    if spec["type"] == "adagrad":
        keys = "lr", "eps", "initial_accumulator_value"
        return torch.optim.Adagrad(weights, **{key: spec[key] for key in keys})
    return {"adam": torch.optim.Adam}[spec["type"]](weights, lr=spec["lr"], eps=spec["eps"])


class Trainer:
    """A table's row 0 stands for padding and for unseen ids; the others are in the ids' order."""

    def __init__(self, model: Spec, weights: dict[str, Tensor] | None = None) -> None:
        self.model = model
        self.network = Network(model, weights)
        self.tables = {}
        self.owners = {name: spec.get("share", name) for name, spec in model["sparse"].items()}
        (train,) = map(read, model["data"]["train"])
        seen: dict[str, set[Any]] = {owner: set() for owner in self.owners.values()}
        for name, owner in self.owners.items():
            seen[owner].update(*ids_of(model, name, train))
        self.places = {
            owner: {key: at + 1 for at, key in enumerate(sorted(ids))}
            for owner, ids in seen.items()
        }
        for owner, places in self.places.items():
            table = torch.zeros(len(places) + 1, model["sparse"][owner]["dim"])
            if weights:
                table[1:] = weights.pop(owner)
            elif stddev := model["tables"]["init"].get("stddev"):
                torch.nn.init.trunc_normal_(table[1:], 0, stddev, -2 * stddev, 2 * stddev)
            self.tables[owner] = table.requires_grad_()
        self.train = self.encode(train)
        self.averages: dict[str, Tensor] = {}

    def encode(self, data: Columns) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each sparse feature's rows, padded with -1, and the other columns."""
        sparse = {}
        columns = {}
        for name, owner in self.owners.items():
            rows = [
                [self.places[owner].get(i, 0) for i in r] for r in ids_of(self.model, name, data)
            ]
            longest = max(map(len, rows))
            sparse[name] = torch.from_numpy(np.array([r + [-1] * (longest - len(r)) for r in rows]))

        def numbers(name: str) -> Tensor:
            return torch.from_numpy(np.array(data[name], np.float32).reshape(len(data[name]), -1))

        for name, spec in self.model["dense"].items():
            values = numbers(spec.get("column", name)).nan_to_num(spec["default"]).double()
            columns[name] = (values * spec["scale"] + spec["offset"]).float()
        for task in self.model["tasks"].values():
            name = task.get("label") or task["candidate_id"]
            columns[name] = numbers(name)
            if "candidate_id" in task:
                counts = Counter(data[name])
                columns["frequency"] = torch.tensor(
                    [[counts[i] / counts.total()] for i in data[name]]
                )
        return sparse, columns

    def batches(self, data: tuple[dict[str, Tensor], ...], shuffle: bool) -> Iterator[Rows]:
        sparse, columns = data
        count = len(next(iter(columns.values())))
        order = torch.randperm(count) if shuffle else torch.arange(count)
        for rows in order.split(self.model["data"]["batch_size"]):
            ids = {name: values[rows] for name, values in sparse.items()}
            embedded = {
                name: torch.nn.functional.embedding(
                    at.clamp_min(0), self.tables[self.owners[name]], 0
                )
                for name, at in ids.items()
            }
            masks = {name: at >= 0 for name, at in ids.items()}
            yield Rows(masks, embedded, {name: values[rows] for name, values in columns.items()})

    def optimizers(self) -> list[torch.optim.Optimizer]:
        usual = self.model["optimizer"]
        sparse = self.model["sparse"]
        dense = [weight for weight in self.network.weights.values() if weight.requires_grad]
        sides = [(usual["dense"], dense)] + [
            (sparse[name].get("optimizer", usual["sparse"]), [table])
            for name, table in self.tables.items()
        ]
        return [optimizer(spec, weights) for spec, weights in sides if weights]

    def fit(self) -> list[float]:
        """Returns each step's loss."""
        losses: list[float] = []
        optimizers: list[torch.optim.Optimizer] = []
        for _ in range(self.model["train"]["epochs"]):
            for rows in self.batches(self.train, self.model["data"]["shuffle"]):
                loss = self.network.loss(rows)
                loss.backward()
                losses.append(loss.item())
                # The first batch has made the weights.
                optimizers = optimizers or self.optimizers()
                for own_optimizer in optimizers:
                    own_optimizer.step()
                    own_optimizer.zero_grad()
                self.shrink(optimizers)
                self.average(len(losses))
        self.network.weights |= self.averages
        return losses

    @torch.no_grad()
    def shrink(self, optimizers: list[torch.optim.Optimizer]) -> None:
        """The proximal step of `tables.l2` under Adagrad, on every row at every step."""
        if l2 := self.model["tables"].get("l2"):
            for table, own in zip(self.tables.values(), optimizers[-len(self.tables) :]):
                divisor = own.state[table]["sum"].sqrt() + own.defaults["eps"]
                table.mul_(divisor / (divisor + own.defaults["lr"] * l2))

    @torch.no_grad()
    def average(self, steps: int) -> None:
        """Moves the dense weights' averages, as `optimizer.average_steps` asks."""
        window = max(1, min((steps - 48) // 4, self.model["optimizer"]["average_steps"]))
        for name, weight in self.network.weights.items():
            self.averages[name] = self.averages.get(name, weight).lerp(weight, 1 / window)

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Each task's AUC, or for retrieval its recall@50."""
        (test,) = (self.encode(read(path)) for path in self.model["data"]["eval"])
        self.network.training = False
        results = {}
        for name, task in self.model["tasks"].items():
            outputs = []
            for rows in self.batches(test, False):
                self.network.begin(rows)
                pair = [self.network.value(task[k]).x for k in ("query", "candidate") if k in task]
                outputs.append(torch.cat(pair, 1) if pair else self.network.probability(name))
            output = torch.cat(outputs)
            if "label" in task:
                results[name] = auc(test[1][task["label"]].numpy()[:, 0], output.numpy()[:, 0])
            else:
                ids = test[1][task["candidate_id"]].numpy()[:, 0]
                _, first, own = np.unique(ids, return_index=True, return_inverse=True)
                queries, candidates = output.chunk(2, 1)
                results[name] = recall((queries @ candidates[first].T).numpy(), own)
        return results


def recall(scores: np.ndarray, own: np.ndarray, k: int = 50) -> float:
    """`scores` is [rows, candidates], and `own` each row's candidate. Ties share their places."""
    score = scores[np.arange(len(own)), own, None]
    return float(np.clip((k - (scores > score).sum(1)) / (scores == score).sum(1), 0, 1).mean())
