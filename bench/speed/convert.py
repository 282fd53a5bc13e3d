"""Time `xdl convert` on Criteo's format against pyarrow's CSV reader and Parquet writer."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from harness.paths import command_of

TYPES = {"label": pa.int64()} | {f"I{at}": pa.int64() for at in range(1, 14)}
TYPES |= {f"C{at}": pa.string() for at in range(1, 27)}


def write_text(path: Path, rows: int) -> None:
    """Zipf ids from vocabularies of 10 to a million, with a tenth of all fields empty."""
    random = np.random.default_rng(0)
    columns = [pa.array(np.arange(rows) % 2)]
    hexes = pa.array([f"{code:08x}" for code in random.integers(0, 2**32, 10**6)])
    for at in range(39):
        ranks = pa.array(
            random.zipf(1.2, rows) % 10 ** (1 + at % 6), mask=random.random(rows) < 0.1
        )
        columns.append(ranks if at < 13 else hexes.take(ranks))
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table(columns, list(TYPES)), path, options)


def with_pyarrow(text: str, output: str) -> None:
    """Prints its own time, without Python's start."""
    start = time.perf_counter()
    options = csv.ReadOptions(column_names=list(TYPES)), csv.ParseOptions(delimiter="\t")
    table = csv.read_csv(text, *options, csv.ConvertOptions(column_types=TYPES))
    pq.write_table(table, output)
    print(time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return with_pyarrow(*args.peer)
    with tempfile.TemporaryDirectory() as folder:
        text = f"{folder}/day_0"
        output = f"{folder}/rows.parquet"
        write_text(Path(text), args.rows)

        def xdl(copies: int) -> tuple[float, int]:
            inputs = [f"{text}-{copy}" for copy in range(copies)]
            for name in inputs:
                if not os.path.exists(name):
                    os.link(text, name)
            start = time.perf_counter()
            command = ["time", "-f", "%M", "xdl", "convert", *inputs, "--output", output]
            log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
            return time.perf_counter() - start, int(log.split()[-1]) // 1024

        peer = [*command_of("convert"), "--peer", text, output]
        rounds = [(xdl(1), float(subprocess.check_output(peer))) for _ in range(3)]
        (ours, mib), theirs = map(min, zip(*rounds))
        figures = {"xdl_s": ours, "pyarrow_s": theirs, "ratio": theirs / ours, "peak_mib": mib}
        print(json.dumps(figures | {"peak_mib_at_5_times": xdl(5)[1]}))
