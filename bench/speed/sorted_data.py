"""Train on the same rows in several orders; print one JSON line for each."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MODEL = """
[data]
train = "train"
eval = "test.parquet"
[sparse]
user = { dim = 8 }
item = { dim = 8 }
[layers]
logit = { type = "mlp", inputs = ["user", "item"], units = [16], output_units = 1 }
[tasks.click]
metrics = ["auc", "calibration"]
"""


def clicks(rows: int, users: int, seed: int) -> pa.Table:
    """With time, clicks grow rarer and each item's appeal shifts."""
    rng = np.random.default_rng(seed)
    user = rng.integers(0, users, rows)
    item = rng.integers(0, 200, rows)
    time = rng.random(rows)
    logit = 2 * np.sin(user * 1.7) + 2 * np.cos(item * 2.3 + time) - 2 - time
    label = rng.random(rows) < 1 / (1 + np.exp(-logit))
    return pa.table({"user": user, "item": item, "time": time, "label": label.astype("int8")})


def write(folder: Path, rows: pa.Table, order: str) -> None:
    if order == "label folders":
        pq.write_to_dataset(rows, folder, partition_cols=["label"])
        return
    folder.mkdir()
    ordered = rows if order == "shuffled" else rows.sort_by(order)
    pq.write_table(ordered, folder / "rows.parquet", row_group_size=len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--users", type=int, default=10_000)
    args = parser.parse_args()
    rows = clicks(args.rows, args.users, 0)
    for order in ["shuffled", "label", "label folders", "time", "user"]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "model.toml").write_text(MODEL)
            pq.write_table(clicks(200_000, args.users, 1), folder / "test.parquet")
            write(folder / "train", rows, order)
            command = ["xdl-train", "--model", "model.toml", "--output", "run"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            summary = json.loads((folder / "run/summary.json").read_text())
        figures = {name: round(value, 4) for name, value in summary["eval"]["click"].items()}
        speed = round(summary["samples_per_second"])
        print(json.dumps({"order": order, **figures, "samples_per_s": speed}), flush=True)
