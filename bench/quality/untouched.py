"""Set `xdl init` and `xdl-train`, with nothing edited, beside trees and logistic regression.

All get the same training, validation and test rows, and three seeds. Scores are kept in --work,
so a second start computes only what is missing. It prints the table of docs/quality.md.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import log_loss, roc_auc_score

from harness.real_sets import PARTS, RealSet, all_sets, xdl
from peers.trees.scores import PEERS, Scores, read

SEEDS = 1, 2, 3
CONTENDERS = ["xdl", *PEERS]


def xdl_scores(folder: Path, label: str, seed: int) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        model, run, output = (Path(scratch, name) for name in ("model.toml", "run", "out.parquet"))
        model.write_text(xdl("init", folder, "--label", label))
        train = ["xdl-train", f"--model={model}", f"--output={run}", f"--set=seed={seed}"]
        subprocess.run(train, check=True, capture_output=True)
        scores = []
        for part in PARTS[1:]:
            rows = folder / f"{part}.parquet"
            xdl("predict", "--checkpoint", run, "--data", rows, "--output", output)
            scores.append(pq.read_table(output)["click"].to_numpy())
        return scores


def measure(folder: Path, real: RealSet, contender: str, seed: int, part: str) -> list[float]:
    """AUC, logloss and calibration; and the seconds from the files to the scores."""
    kept = folder.parent / f"{folder.name} {contender} {seed}.npz"
    if not kept.exists():
        began = time.perf_counter()
        if contender == "xdl":
            valid, test = xdl_scores(folder, real.label, seed)
        else:
            valid, test = PEERS[contender](read(folder, real), seed)
        np.savez(kept, valid=valid, test=test, seconds=time.perf_counter() - began)
    result = np.load(kept)
    scores = result[part].astype(float)
    labels = pq.read_table(folder / f"{part}.parquet")[real.label].to_numpy().astype(float)
    calibration = scores.sum() / labels.sum()
    return [roc_auc_score(labels, scores), log_loss(labels, scores), calibration, result["seconds"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path, help="the folder with the sets' files")
    parser.add_argument("--work", type=Path, default=Path("data/untouched"))
    parser.add_argument("--sets", nargs="+", choices=list(all_sets(Path())))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--part", choices=PARTS[1:], default="test", help="tune on valid only")
    args = parser.parse_args()
    sets = {n: real for n, real in all_sets(args.downloads).items() if n in (args.sets or [n])}
    for name, real in sets.items():
        if not real.source.exists():
            raise SystemExit(f"{name} needs {real.source}: {real.origin}. Or choose --sets.")

    print("| Data | | AUC | Its range | Logloss | Calibration | Seconds |\n" + "|---" * 7 + "|")
    for name, real in sets.items():
        folder = args.work / name
        if not (folder / "test.parquet").exists():
            folder.mkdir(parents=True, exist_ok=True)
            real.cut(real.source, folder)
        for contender in args.contenders:
            runs = np.array([measure(folder, real, contender, s, args.part) for s in args.seeds])
            auc, logloss = runs[:, :2].mean(0)
            # Noise on a shared machine only ever slows a run, so the seconds are the least.
            low = runs.min(0)
            high = runs.max(0)
            cells = [name, contender, f"{auc:.4f}", f"{high[0] - low[0]:.4f}", f"{logloss:.4f}"]
            cells += [f"{low[2]:.3f} to {high[2]:.3f}", f"{low[3]:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
