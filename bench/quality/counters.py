"""Set `xdl sequences --counts`, `xdl init` and `xdl-train`, with nothing edited, beside LightGBM.

Both get the same rows and the same counters, and three seeds. Scores are kept in --work, so a
second start computes only what is missing. It prints the test figures of docs/quality.md,
and with `--part valid` those of the validation rows.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import log_loss, roc_auc_score

from harness.real_sets import PARTS, xdl
from harness.repeat_sets import SETS, RepeatSet
from peers.trees.scores import PATIENCE, Scores
from quality.untouched import SEEDS, xdl_scores

CONTENDERS = ["xdl", "LightGBM"]
LABEL = "label"


def write_parts(repeats: RepeatSet, downloads: Path, folder: Path) -> None:
    log = folder.with_suffix(".parquet")
    repeats.log(downloads).to_parquet(log, index=False)
    flags = [f"--by={repeats.user}", f"--time={repeats.time}", f"--columns={repeats.item}"]
    flags += [f"--valid-from={repeats.valid_from}", f"--test-from={repeats.test_from}"]
    if repeats.negatives:
        flags.append(f"--negatives={repeats.negatives}")
    xdl("sequences", log, *flags, "--counts", "--output", folder)


def read_for_trees(file: Path, repeats: RepeatSet) -> pd.DataFrame:
    """Each counter's time becomes the time since then. The row's own is left out, as in xdl."""
    names = [name for name in pq.read_schema(file).names if not name.startswith("hist_")]
    frame = pd.read_parquet(file, columns=names)
    now = frame.pop(repeats.time)
    for name in frame.filter(regex="^last_time_"):
        elapsed = now - frame[name]
        frame[name] = elapsed.dt.total_seconds() if elapsed.dtype.kind == "m" else elapsed
    return frame


def lightgbm_scores(folder: Path, repeats: RepeatSet, seed: int) -> Scores:
    """The best of eight settings by validation AUC: small or large trees, with the user's and the
    item's id each as a category or left out."""
    frames = [read_for_trees(folder / f"{part}.parquet", repeats) for part in PARTS]
    labels = [frame.pop(LABEL) for frame in frames]
    ids = [repeats.user, repeats.item]
    for name in {*ids, *frames[0].select_dtypes(exclude="number")}:
        known = pd.Index(frames[0][name].dropna().unique())
        for frame in frames:
            frame[name] = pd.Categorical.from_codes(known.get_indexer(frame[name]), known)
    tried = []
    for leaves, left_out in product((15, 63), ([], ids[:1], ids[1:], ids)):
        train, valid, test = (frame.drop(columns=left_out) for frame in frames)
        settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": leaves}
        settings |= {"cat_smooth": 100, "cat_l2": 100, "seed": seed, "verbose": -1}
        settings |= {"feature_fraction": 0.8, "bagging_fraction": 0.8, "bagging_freq": 1}
        trees = lightgbm.train(
            settings | {"metric": "auc"},
            lightgbm.Dataset(train, labels[0]),
            2000,
            [lightgbm.Dataset(valid, labels[1])],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        tried.append([np.asarray(trees.predict(rows)) for rows in (valid, test)])
    return max(tried, key=lambda scores: roc_auc_score(labels[1], scores[0]))


def measure(folder: Path, repeats: RepeatSet, contender: str, seed: int, part: str) -> list[float]:
    """AUC and logloss; and the seconds from the files to the scores."""
    kept = folder.parent / f"{folder.name} {contender} {seed}.npz"
    if not kept.exists():
        began = time.perf_counter()
        if contender == "xdl":
            valid, test = xdl_scores(folder, LABEL, seed)
        else:
            valid, test = lightgbm_scores(folder, repeats, seed)
        np.savez(kept, valid=valid, test=test, seconds=time.perf_counter() - began)
    result = np.load(kept)
    scores = result[part].astype(float)
    labels = pq.read_table(folder / f"{part}.parquet", columns=[LABEL])[LABEL].to_numpy()
    return [roc_auc_score(labels, scores), log_loss(labels, scores), result["seconds"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path, help="the folder with online-retail.parquet")
    parser.add_argument("--work", type=Path, default=Path("data/counters"))
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--part", choices=PARTS[1:], default="test", help="tune on valid only")
    args = parser.parse_args()
    source = args.downloads / "online-retail.parquet"
    if any(name.startswith("retail") for name in args.sets) and not source.exists():
        raise SystemExit(f"{source} is missing: UCI's Online Retail, as pandas saves it")

    args.work.mkdir(parents=True, exist_ok=True)
    print("| Task | | AUC | Its range | Logloss | Seconds |\n" + "|---" * 6 + "|")
    for name in args.sets:
        folder = args.work / name
        if not (folder / "test.parquet").exists():
            write_parts(SETS[name], args.downloads, folder)
        for contender in args.contenders:
            runs = [measure(folder, SETS[name], contender, seed, args.part) for seed in args.seeds]
            aucs, loglosses, seconds = np.array(runs).T
            cells = [name, contender, f"{aucs.mean():.4f}", f"{np.ptp(aucs):.4f}"]
            cells += [f"{loglosses.mean():.4f}", f"{seconds.min():.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
