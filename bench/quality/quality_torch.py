"""Test AUC, GAUC and logloss of sum pooling and DIN on prepared MovieLens, one JSON line each."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers import common
from peers.pytorch import models
from workloads import auc


def gauc(users: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> float:
    """Per-user AUC weighted by the user's samples; users with one class are left out."""
    groups = (users == user for user in np.unique(users))
    mixed = [rows for rows in groups if 0 < labels[rows].mean() < 1]
    aucs = [auc(labels[rows], scores[rows]) for rows in mixed]
    return float(np.average(aucs, weights=[rows.sum() for rows in mixed]))


def metrics(test: common.Split, logits: Tensor) -> dict[str, float]:
    labels = test["label"]
    scores = logits.numpy()
    return {
        "auc": auc(labels, scores),
        "gauc": gauc(test["user"][:, 0], labels, scores),
        "logloss": F.binary_cross_entropy_with_logits(logits, torch.tensor(labels)).item(),
    }


def fit(
    model: str, seed: int, args: argparse.Namespace, sizes: list[int], *splits: common.Split
) -> dict[str, float]:
    """Train for a fixed number of reshuffled epochs and score the test set once."""
    train, test = splits
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    tables = nn.ModuleList(models.TorchTables(group) for group in (sizes[:1], sizes[1:]))
    net = models.Din("jagged" if model == "din" else "none")
    optimizers = (
        torch.optim.Adagrad(tables.parameters(), args.embedding_lr, eps=common.EPS),
        torch.optim.Adam(net.parameters(), args.dense_lr, fused=True),
    )

    def forward(split: common.Split, rows: np.ndarray) -> Tensor:
        batch = models.din_batch(split, rows, padded=model != "din")
        embedded = (table(table.prepare(ids)) for table, ids in zip(tables, batch.ids))
        return net(*embedded, *batch.inputs)

    def chunks(rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, range(args.batch, len(rows), args.batch))

    for _ in range(args.epochs):
        for rows in chunks(rng.permutation(len(train["label"]))):
            label = torch.from_numpy(train["label"][rows])
            F.binary_cross_entropy_with_logits(forward(train, rows), label).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    with torch.no_grad():
        logits = [forward(test, rows) for rows in chunks(np.arange(len(test["label"])))]
    return metrics(test, torch.cat(logits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--embedding-lr", type=float, default=0.05)
    parser.add_argument("--dense-lr", type=float, default=1e-3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    sizes, train, test = common.load_din(args.data_dir)
    settings = {key: value for key, value in vars(args).items() if key != "data_dir"}

    item = train["target"][:, 0]
    likes, views = (np.bincount(item, w, sizes[1]) for w in (train["label"], None))
    rate = (likes + 10 * train["label"].mean()) / (views + 10)
    floor = metrics(test, torch.tensor(rate[test["target"][:, 0]]).float().logit())
    print(json.dumps({"model": "item_mean"} | {k: round(v, 4) for k, v in floor.items()}))

    for model in ("sum_pooling", "din"):
        runs = [fit(model, seed, args, sizes, train, test) for seed in range(args.seeds)]
        result: dict[str, object] = {"model": model}
        for key in runs[0]:
            values = [run[key] for run in runs]
            result |= {key: round(np.mean(values), 4), f"{key}_std": round(np.std(values), 4)}
        print(json.dumps(result | settings), flush=True)
