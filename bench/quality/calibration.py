"""Drop nine in ten of MovieLens's training negatives; print the calibration on its test rows.

Each figure is over ten draws, which differ in the rows that are kept and in the model's seed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.paths import ROOT

DRAWS = 10
SHARE = 0.1
MODELS = "deepfm", "dcn-v2-low-rank", "fm", "dlrm", "deepctr", "wide-deep", "logistic", "din"


def calibration(model: Path, *settings: str) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model}", f"--output={run}"]
        subprocess.run(command + [f"--set={s}" for s in settings], check=True, capture_output=True)
        summary = json.loads(Path(run, "summary.json").read_text())
    return float(summary["eval"]["click"]["calibration"])


def draw(model: Path, table: pa.Table, number: int) -> list[float]:
    """On all rows, on the rows that are kept, and on those with `negatives_kept`."""
    is_drawn = np.random.default_rng(number).random(len(table)) < SHARE
    kept = table.filter(pa.array(is_drawn | (table["liked"].to_numpy() == 1)))
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(kept, f"{folder}/few.parquet")
        few = f"data.train={folder}/few.parquet"
        undone = f"data.negatives_kept={{label='liked', train={SHARE}}}"
        return [calibration(model, f"seed={number + 1}", *s) for s in ([], [few], [few, undone])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [ROOT / f"models/{name}.toml" for name in MODELS]
    parser.add_argument("models", nargs="*", type=Path, default=usual)
    table = pq.read_table(ROOT / "datasets/movielens/train.parquet")
    for model in parser.parse_args().models:
        draws = np.array([draw(model, table, number) for number in range(DRAWS)])
        means = draws.mean(0)
        spreads = draws.std(0, ddof=1)
        cells = " | ".join(f"{mean:.3f} ± {spread:.3f}" for mean, spread in zip(means, spreads))
        print(f"| `{model.stem}` | {cells} | {means[2] / means[0] - 1:+.1%} |", flush=True)
