"""Race an epoch of SASRec and of HSTU against RecTools's, and print a table.

LOG is a Parquet file with the columns user, item and order. Both sides learn the same positions:
each user's last LENGTH + 1 events before the two that are held out, as one row. Both have 2
blocks of width 64 with 2 heads, a dropout of 0.2, the full softmax, Adam, and batches of 128 rows.

xdl's time is the whole process, with reading and the checkpoint, divided by its epochs.
RecTools's is its training batches alone; `run.py peer_rectools --help` has that method. The sides
take turns, and each has its fastest round.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.paths import command_of

HELD_OUT = 2
EPOCHS = 3
# RecTools's feed-forward network is as wide as the model.
LAYERS = {"sasrec": 'type = "sasrec", units = [64]', "hstu": 'type = "hstu"'}
MODEL = """
[data]
train = "rows.parquet"
batch_size = 128
[sparse]
item = {{ dim = 64 }}
hist_item = {{ share = "item", pool = "none", max_length = {length} }}
[layers]
states = {{ {layer}, inputs = ["hist_item"], depth = 2, heads = 2, dropout = 0.2 }}
[tasks.next]
loss = "next_item"
query = "states"
candidate = "item"
negatives = "all"
[optimizer]
dense = {{ type = "adam", lr = 0.001 }}
sparse = {{ type = "adam", lr = 0.001 }}
[train]
epochs = {epochs}
"""


def write_rows(log: Path, length: int, file: Path) -> int:
    """Return the number of positions that an epoch predicts."""
    events = pq.read_table(log).sort_by([("user", "ascending"), ("order", "ascending")])
    users = events.group_by("user", use_threads=False).aggregate([("item", "list")])
    rows = [items[:-HELD_OUT][-length - 1 :] for items in users["item_list"].to_pylist()]
    rows = [row for row in rows if len(row) > 1]
    columns = {"hist_item": [row[:-1] for row in rows], "item": [row[-1] for row in rows]}
    pq.write_table(pa.table(columns), file)
    return sum(len(row) - 1 for row in rows)


def xdl_seconds(model: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model}", f"--output={run}", f"--threads={threads}"]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return (time.perf_counter() - began) / EPOCHS


def rectools_seconds(args: argparse.Namespace, name: str, positions: int) -> float:
    command = [*command_of("peer_rectools", args.python), name, str(args.log)]
    command += [f"--length={args.length}", f"--threads={args.threads}"]
    if args.max_batches:
        command.append(f"--max-batches={args.max_batches}")
    if args.plain_malloc:
        command.append("--plain-malloc")
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    if result["targets"] != positions:
        raise SystemExit(f"error: RecTools has {result['targets']} positions, and xdl {positions}")
    return result["epoch_s"]


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("--python", default=sys.executable, help="the one that has RecTools")
    parser.add_argument("--length", type=int, default=200)
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--max-batches", type=int, help="extrapolate RecTools from so many")
    parser.add_argument("--plain-malloc", action="store_true", help="RecTools as it is installed")
    args = parser.parse_args()

    print("| Data | Model | Positions | xdl's seconds | RecTools's | Times as fast |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        positions = write_rows(args.log, args.length, Path(scratch, "rows.parquet"))
        for name in args.models:
            model = Path(scratch, f"{name}.toml")
            model.write_text(MODEL.format(length=args.length, layer=LAYERS[name], epochs=EPOCHS))
            rounds = [
                (xdl_seconds(model, args.threads), rectools_seconds(args, name, positions))
                for _ in range(args.rounds)
            ]
            ours, theirs = map(min, zip(*rounds, strict=True))
            cells = [args.log.stem, name, f"{positions:,}", f"{ours:.1f}", f"{theirs:.1f}"]
            print(f"| {' | '.join(cells)} | {theirs / ours:.1f} |", flush=True)
