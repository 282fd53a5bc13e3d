"""Compare the last step's weights, a cosine decay and averaged weights; print a table.

It trains on MovieLens with no fitted calibration, and holds out the last eighth of each user's
training rows.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from harness.paths import ROOT
from harness.real_sets import movielens

SEEDS = range(1, 9)
MODELS = "deepctr", "dcn-v2-low-rank", "din"
LAST = "optimizer.average_steps=0"
WAYS: list[list[str]] = [[LAST], [LAST, "optimizer.dense.schedule=cosine"], []]


def evaluate(model: str, data: Path, settings: list[str]) -> tuple[float, float]:
    rows = [f"data.train={data}/train.parquet", f"data.eval={data}/valid.parquet"]
    flags = [f"--set={setting}" for setting in [*rows, "data.calibrate=false", *settings]]
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={ROOT}/models/{model}.toml", f"--output={run}"]
        subprocess.run(command + flags, check=True, capture_output=True)
        metrics = json.loads(Path(run, "summary.json").read_text())["eval"]["click"]
    return metrics["auc"], metrics["calibration"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        movielens(ROOT / "datasets/movielens", Path(folder))
        for model in MODELS:
            cells = []
            for way in WAYS:
                runs = np.array([evaluate(model, Path(folder), [*way, f"seed={s}"]) for s in SEEDS])
                cells.append(f"{np.ptp(runs[:, 1]):.3f}; {runs[:, 0].mean():.4f}")
            print(f"| `{model}` | {' | '.join(cells)} |", flush=True)
