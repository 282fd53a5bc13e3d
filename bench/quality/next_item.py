"""Run `xdl sequences`, `init --next`, `xdl-train` and `recommend` on each LOG, with nothing edited.

A LOG is a Parquet file with the columns user, item and order. Each user's last event is the test,
and the one before it the validation. The figures are computed here, from the recommended lists, and
must agree with the run's own. It prints the table of docs/quality.md.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness.real_sets import xdl

TOP = 10
SEEDS = [1, 2, 3]
SUMMARY_KEYS = {"valid": "eval", "test": "test"}


def ndcg_and_hit_rate(recommended: Path) -> tuple[float, float]:
    rows = pq.read_table(recommended).to_pylist()
    ranks = np.array(
        [row["items"].index(row["item"]) for row in rows if row["item"] in row["items"]]
    )
    return (1 / np.log2(ranks + 2)).sum() / len(rows), len(ranks) / len(rows)


def measure(log: Path, seed: int, part: str) -> list[float]:
    """NDCG and hit rate, the same two of popularity, and the seconds from the log to the lists."""
    with tempfile.TemporaryDirectory() as scratch:
        names = ("data", "model.toml", "run", "top.parquet")
        data, model, run, top = (Path(scratch, name) for name in names)
        began = time.perf_counter()
        columns = ["--by=user", "--time=order", "--columns=item"]
        xdl("sequences", log, *columns, "--leave-last-out", "--output", data)
        model.write_text(xdl("init", data, "--next", "item"))
        train = ["xdl-train", f"--model={model}", f"--output={run}", f"--set=seed={seed}"]
        subprocess.run(train, check=True, capture_output=True)
        rows = ["--data", str(data / f"{part}.parquet"), "--keep=item", f"--top={TOP}"]
        xdl("recommend", "--checkpoint", run, *rows, "--output", top)
        seconds = time.perf_counter() - began

        figures = ndcg_and_hit_rate(top)
        own = json.loads((run / "summary.json").read_text())[SUMMARY_KEYS[part]]["next"]
    metrics = [f"ndcg@{TOP}", f"hit_rate@{TOP}"]
    reported = [own[name] for name in metrics]
    if not np.allclose(figures, reported, rtol=0, atol=1e-4):
        raise SystemExit(f"error: {log}: the lists give {figures}, but the run reports {reported}")
    return [*figures, *(own[f"popularity_{name}"] for name in metrics), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--part", choices=SUMMARY_KEYS, default="test", help="tune on valid only")
    args = parser.parse_args()

    print("| Data | NDCG@10 | Its range | HR@10 | Its range | Popularity's | Seconds |")
    print("|---" * 7 + "|")
    for log in args.logs:
        runs = np.array([measure(log, seed, args.part) for seed in args.seeds])
        ndcg, hit_rate, popular_ndcg, popular_hit_rate, seconds = runs.T
        cells = [log.stem]
        for values in (ndcg, hit_rate):
            cells += [f"{values.mean():.4f}", f"{values.min():.4f} to {values.max():.4f}"]
        cells += [f"{popular_ndcg[0]:.4f}; {popular_hit_rate[0]:.4f}", f"{seconds.max():.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
