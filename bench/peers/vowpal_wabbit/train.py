"""Train logistic regression with Vowpal Wabbit for one epoch, and print one JSON line.

The clock is the whole process that trains and writes the model. Writing the text and the cache,
which stay in DATA_DIR/vowpal_wabbit, and scoring the test rows are outside it. The text has each
id's index, as the other peers do, so no two ids share a weight and none has to be hashed. The
update is its default: adaptive, normalised and invariant, at a learning rate of 0.5.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from peers import common
from workloads import auc


def vw(*flags: object) -> None:
    command = [sys.executable, "-m", "vowpalwabbit", "--quiet", *map(str, flags)]
    subprocess.run(command, check=True)


def write_text(split: common.Split, sizes: list[int], path: Path) -> None:
    """Write lines such as `-1 | 0:0.25 ... 12:-1.5 14 1497 ...`: numbers first, and then ids."""
    words = [pa.array(np.where(split["label"] > 0.5, "1 |", "-1 |"))]
    for index, values in enumerate(split["dense"].T):
        number = pa.array(values.round(4)).cast(pa.string())
        words.append(pc.binary_join_element_wise(str(index), number, ":"))
    starts = np.cumsum([split["dense"].shape[1], *sizes[:-1]])
    words += [pa.array(ids + start) for ids, start in zip(split["ids"].T, starts)]
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table(words, names=list(map(str, range(len(words))))), path, options)


def prepare(data_dir: Path, folder: Path) -> dict[str, int]:
    """Write the text and the cache unless they are newer than the data; return rows and bits."""
    facts = folder / "facts.json"
    changed = max((path.stat().st_mtime for path in data_dir.glob("*/*.parquet")), default=None)
    if changed is None:
        raise SystemExit(f"error: {data_dir} has no data; `run.py workloads criteo` writes it")
    if not facts.exists() or facts.stat().st_mtime < changed:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        sizes, train, test = common.load_criteo(data_dir)
        write_text(train, sizes, folder / "train.txt")
        write_text(test, sizes, folder / "test.txt")
        bits = (train["dense"].shape[1] + sum(sizes)).bit_length()
        vw("--noop", "-b", bits, "-d", folder / "train.txt", "--cache_file", folder / "train.cache")
        facts.write_text(json.dumps({"rows": len(train["label"]), "bits": bits}))
    return json.loads(facts.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["logistic"])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--cache", action="store_true", help="read its cache in place of text")
    args = parser.parse_args()
    folder = args.data_dir / "vowpal_wabbit"
    facts = prepare(args.data_dir, folder)
    # The Python package reads nothing without -d. With a cache, it leaves that text unread.
    source = ["-d", folder / "train.txt"]
    if args.cache:
        source += ["--cache_file", folder / "train.cache"]
    settings = ["--loss_function=logistic", "-b", facts["bits"]]

    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        predictions = Path(scratch, "predictions")
        start = time.perf_counter()
        vw(*settings, *source, "--final_regressor", model)
        wall_s = time.perf_counter() - start
        vw("--testonly", "-i", model, "-d", folder / "test.txt", "--predictions", predictions)
        scores = np.loadtxt(predictions)
    labels = pq.read_table(args.data_dir / "test", columns=["label"])["label"].to_numpy()
    result = {
        "peer": "vowpal_wabbit",
        "cache": args.cache,
        "samples_per_s": round(facts["rows"] / wall_s),
        "wall_s": round(wall_s, 3),
        "test_auc": round(auc(labels, scores), 4),
        "versions": {"vowpalwabbit": version("vowpalwabbit")},
    }
    print(json.dumps(result))
