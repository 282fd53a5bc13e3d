"""Train one model on the same rows from Parquet, a pyarrow Table and a pandas frame, in turn.

It needs the package `xdl` and pandas. It prints each source's medians, and a frame's speed as a
share of Parquet's. The wall time is the whole of `xdl.train`, with taking the frame in and the last
checkpoint. Samples a second are the summary's. The frames are made before any clock starts.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import xdl
from harness.paths import model_file
from harness.training import Figures
from peers.common import MODELS

# A frame's speed, as a share of Parquet's.
TARGET = 0.9
WARM_UP_STEPS = 8


def train(model: xdl.Model, data: Any, threads: int, steps: int | None = None) -> Figures:
    settings = {"train.max_steps": steps} if steps else {}
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "run")
        start = time.perf_counter()
        run = xdl.train(model, train=data, output=output, set=settings, threads=threads, quiet=True)
        wall_s = time.perf_counter() - start
    return {
        "samples": run.summary["samples"],
        "samples_per_s": run.summary["samples_per_second"],
        "wall_s": wall_s,
    }


def report(runs: dict[str, list[Figures]]) -> None:
    def median(source: str, figure: str) -> float:
        return statistics.median(run[figure] for run in runs[source])

    for source, own in runs.items():
        walls = [run["wall_s"] for run in own]
        wall_s = median(source, "wall_s")
        speed = median(source, "samples_per_s")
        line = f"{source:8}{wall_s:7.2f} s ({min(walls):.2f} to {max(walls):.2f})"
        line += f"{speed:11,.0f} samples/s"
        if source != "Parquet":
            by_wall = median("Parquet", "wall_s") / wall_s
            by_summary = speed / median("Parquet", "samples_per_s")
            verdict = "met" if min(by_wall, by_summary) >= TARGET else "missed"
            line += f"  speed: {by_wall:.1%} by wall time, {by_summary:.1%} by the summary"
            line += f"  target {TARGET:.0%}: {verdict}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, "logistic"])
    parser.add_argument("data_dir", type=Path, help="a folder that `workloads` wrote")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    if args.rounds < 1 or args.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    folder = args.data_dir / "train"
    files = sorted(folder.glob("*.parquet"))
    if not files:
        parser.error(f"{folder} has no Parquet files; `run.py workloads` writes them")

    model = xdl.Model.from_toml(model_file(args.model).read_text())
    # Evaluation would add the same time to every source, and so hide a difference.
    del model["data"]["eval"]
    table = pa.concat_tables(map(pq.read_table, files))
    sources = {"Parquet": folder, "pyarrow": table, "pandas": table.to_pandas()}
    names = list(sources)
    train(model, folder, args.threads, WARM_UP_STEPS)

    runs: dict[str, list[Figures]] = {name: [] for name in names}
    for number in range(args.rounds):
        # Each round begins with the next source, so that none is always first.
        first = number % len(names)
        for name in names[first:] + names[:first]:
            figures = train(model, sources[name], args.threads)
            if figures["samples"] != len(table):
                raise SystemExit(f"error: {name} gave {figures['samples']} of {len(table)} rows")
            runs[name].append(figures)
    print(f"{args.model}: {len(table):,} rows, {args.threads} threads, medians of {args.rounds}")
    report(runs)


if __name__ == "__main__":
    main()
