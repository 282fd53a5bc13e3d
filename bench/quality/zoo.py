"""Train each MovieLens model of models/ with three seeds, here and in PyTorch; print a table.

With --tune it tries settings instead, on the last fifth of each user's training rows.
"""

import argparse
import json
import subprocess
import tempfile
import tomllib
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from harness.paths import ROOT
from peers.pytorch.zoo_train import Trainer, recall
from workloads import auc

DATA = ROOT / "datasets/movielens"
SEEDS = 1, 2, 3


def train(model: Path, *settings: str) -> tuple[dict[str, float], float, dict[str, Any]]:
    """Each task's AUC or recall@50, the samples a second, and the resolved model file."""
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model}", f"--output={run}"]
        subprocess.run(command + [f"--set={s}" for s in settings], check=True, capture_output=True)
        summary = json.loads(Path(run, "summary.json").read_text())
        resolved = tomllib.loads(Path(run, "model.toml").read_text())
    values = {task: all.get("auc") or all["recall@50"] for task, all in summary["eval"].items()}
    return values, summary["samples_per_second"], resolved


def tune(models: list[Path]) -> None:
    table = pq.read_table(DATA / "train.parquet")
    _, first, own, counts = np.unique(table["user_id"], True, True, True)
    is_late = np.arange(len(table)) - first[own] >= 0.8 * counts[own]
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("train", ~is_late), ("eval", is_late)):
            pq.write_table(table.filter(pa.array(rows)), f"{folder}/{name}.parquet")
        data = [f"data.{name}={folder}/{name}.parquet" for name in ("train", "eval")]
        for model in models:
            grid = product((0.02, 0.05, 0.1, 0.2), (1, 2, 3))
            tried = {}
            for rate, epochs in grid:
                values, _, _ = train(
                    model, *data, f"optimizer.sparse.lr={rate}", f"train.epochs={epochs}"
                )
                tried[rate, epochs] = round(float(np.mean(list(values.values()))), 4)
            print(model.stem, sorted(tried.items(), key=lambda pair: -pair[1])[:3], flush=True)


def baselines() -> None:
    """Each movie's mean label, and for retrieval the most watched movies."""
    known, test = (pq.read_table(DATA / f"{name}.parquet") for name in ("train", "test"))
    seen = known["movie_id"].to_numpy()
    asked = test["movie_id"].to_numpy()
    counts = np.bincount(seen, minlength=asked.max() + 1)
    for label in ("liked", "loved"):
        labels = known[label].to_numpy()
        sums = np.bincount(seen, labels, len(counts))
        means = (sums + labels.mean()) / (counts + 1)
        print(f"| each movie's mean | {label} | {auc(test[label].to_numpy(), means[asked]):.4f} |")
    candidates, own = np.unique(asked, return_inverse=True)
    scores = np.broadcast_to(counts[candidates], (len(own), len(candidates)))
    print(f"| popularity | watched | {recall(scores, own):.4f} |")


def compare(model: Path) -> None:
    runs = [train(model, f"seed={seed}") for seed in SEEDS]
    theirs = []
    for seed, (_, _, resolved) in zip(SEEDS, runs):
        torch.manual_seed(seed)
        trainer = Trainer(resolved)
        trainer.fit()
        theirs.append(trainer.evaluate())
    speed = round(max(speed for _, speed, _ in runs), -3)
    for task in theirs[0]:
        ours = [values[task] for values, _, _ in runs]
        peer = [values[task] for values in theirs]
        cells = f"{np.mean(ours):.4f} ± {np.std(ours, ddof=1):.4f}", f"{np.mean(peer):.4f}"
        print(f"| `{model.stem}` | {task} | {' | '.join(cells)} | {speed:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--tune", action="store_true")
    args = parser.parse_args()
    shipped = [path for path in sorted(ROOT.glob("models/*")) if "movielens" in path.read_text()]
    if args.tune:
        return tune(args.models or shipped)
    baselines()
    for model in args.models or shipped:
        compare(model)
