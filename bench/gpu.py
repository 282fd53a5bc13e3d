"""Check 20 steps on a GPU against the CPU, then race a wide DCN-V2 and BST against PyTorch.

It needs `pip install '.[torch]' safetensors`, and writes its own data to a temporary folder. The
exit status is 1 if a check fails, and there is then no race. A missed target does not change it.

Both sides of the race keep their tables in host memory. They train the same tower on the same
batches, in the same precision, with Adam and Adagrad, and the clock starts after the same warm-up.
xdl's clock includes reading Parquet, hashing, finding distinct ids and creating rows. PyTorch gets
its batches and its table ready-made. The target is against plain PyTorch, which moves a row for
each id. A second peer moves only distinct rows, as xdl does. Both pad BST's histories to 100.
"""

import argparse
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

import workloads
import xdl
from harness.paths import model_file
from peers.pytorch import host_tables
from peers.pytorch.host_tables import Bst, DcnV2, Shape

Settings = dict[str, Any]
Weights = dict[str, np.ndarray]

TARGET = 3
CHECK_STEPS = 20
CHECK_BATCH = 32
# xdl rounds only products with sides of 64 or more to bf16, so every layer has them.
CHECK_SHAPE = Shape(32, [64, 64], cross_depth=2, heads=4, transformer_units=64, attention_units=64)
CHECKED = {"dcn-v2": "criteo", "bst": "din", "din": "din"}
RACED: dict[str, type[DcnV2 | Bst]] = {"dcn-v2": DcnV2, "bst": Bst}


@dataclass(frozen=True)
class Size:
    """Of the race. The checks always have the one size that their limits were set for."""

    shape: Shape
    batch: int
    warm_up: int
    steps: int
    """With the warm-up, and a multiple of it."""
    rounds: int


FULL = Size(
    Shape(64, [1024, 512, 256], cross_depth=3, heads=8, transformer_units=512, attention_units=64),
    batch=4096,
    warm_up=32,
    steps=256,
    rounds=3,
)
SMALL = Size(
    Shape(8, [64, 64], cross_depth=2, heads=2, transformer_units=32, attention_units=16),
    batch=64,
    warm_up=4,
    steps=16,
    rounds=1,
)


@dataclass(frozen=True)
class Check:
    name: str
    optimizers: str
    is_bf16: bool
    is_compiled: bool
    loss_limit: float
    update_limit: float


# Adam and Adagrad divide a tiny gradient by itself, and so magnify its last bit. SGD does not.
OPTIMIZERS: dict[str, Settings] = {
    "sgd": {f"optimizer.{kind}": {"type": "sgd", "lr": 0.05} for kind in ("dense", "sparse")},
    "own": {},
}
CHECKS = [
    Check("f32, SGD", "sgd", False, False, loss_limit=1e-4, update_limit=0.02),
    Check("f32", "own", False, False, loss_limit=3e-3, update_limit=0.2),
    Check("bf16", "own", True, False, loss_limit=0.02, update_limit=0.7),
    Check("bf16, compiled", "own", True, True, loss_limit=0.02, update_limit=0.7),
]


@dataclass
class Trained:
    points: list[dict[str, Any]]
    dense: Weights
    tables: Weights


def sized_model(name: str, shape: Shape, data_dir: Path) -> xdl.Model:
    """Return the workload's model in this shape. It reads the rows in order, and evaluates none."""
    model = xdl.Model.from_toml(model_file(name).read_text())
    model["data"] = {"train": data_dir / "train", "shuffle": False}
    for feature in model["sparse"].values():
        if "dim" in feature:
            feature["dim"] = shape.dim
    layers = model["layers"]
    layers["deep" if name == "dcn-v2" else "logit"]["units"] = shape.units
    if name == "dcn-v2":
        layers["cross"]["depth"] = shape.cross_depth
    if name == "bst":
        layers["states"] |= {"heads": shape.heads, "units": [shape.transformer_units]}
        layers["interest"]["units"] = [shape.attention_units]
    return model


def write_data(name: str, rows: int, out: Path) -> None:
    generate = {"criteo": workloads.criteo, "din": workloads.din}[name]
    workloads.write_split(workloads.row_parts(generate, rows, 0, 0), out / "train")
    # Nothing is scored, but the peer's loader reads both splits.
    workloads.write_split(workloads.row_parts(generate, 1024, 0, 1), out / "test")


def on_device(device: str, is_bf16: bool, is_compiled: bool) -> Settings:
    """`compile` is always stated, since by default it would begin in the middle of a run."""
    settings = {"train.backend": "torch", "train.device": device, "train.compile": is_compiled}
    if device == "cuda" and is_bf16:
        return settings
    return settings | {"train.precision": "bf16" if is_bf16 else "f32"}


def train(model: xdl.Model, settings: Settings, threads: int, *, with_tables: bool) -> Trained:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "run")
        run = xdl.train(model, output=output, set=settings, threads=threads, quiet=True)
        lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        trained = Trained([line for line in lines if "loss" in line], {}, {})
        for file in Path(run.checkpoint).rglob("*.safetensors"):
            # A name with a colon is an optimiser's state, or the weights before averaging.
            trained.dense |= {name: own for name, own in load_file(file).items() if ":" not in name}
        for name in run.summary["tables"] if with_tables else []:
            column = run.table(name)["embedding"].combine_chunks()
            trained.tables[name] = column.flatten().to_numpy()
        return trained


def update_error(start: Weights, expected: Weights, found: Weights, *, by_tensor: bool) -> float:
    """Return the distance from `expected`, as a share of how far training moved the weights.

    A lost gradient gives 1, however small the steps are. A tensor with no true gradient, such as a
    bias before a softmax, moves by rounding alone, so each counts as 1% of the most, or more.
    """
    moved = np.array([np.linalg.norm(expected[name] - start[name]) for name in expected])
    apart = np.array([np.linalg.norm(expected[name] - found[name]) for name in expected])
    if not by_tensor:
        return float(np.linalg.norm(apart) / np.linalg.norm(moved))
    return float((apart / np.maximum(moved, 0.01 * moved.max())).max())


def check(name: str, data_dir: Path, args: argparse.Namespace) -> bool:
    """Print each check of one model against the native back end, and return whether all hold."""
    model = sized_model(name, CHECK_SHAPE, data_dir)
    short = {
        "data.batch_size": CHECK_BATCH,
        "train.max_steps": CHECK_STEPS,
        "train.log_every_steps": 1,
        # With the race's tiny rows, attention would hardly touch the loss in so few steps.
        "tables.init": {"type": "uniform", "limit": 0.5},
    }

    def run(settings: Settings) -> Trained:
        return train(model, short | settings, args.threads, with_tables=True)

    start = run({key: {"type": "sgd", "lr": 1e-30} for key in OPTIMIZERS["sgd"]})
    references = {key: run(settings) for key, settings in OPTIMIZERS.items()}
    all_agree = True
    for own in CHECKS:
        if own.is_compiled and not args.compile:
            print(f"{name:8}{own.name:16}skipped by --no-compile")
            continue
        expected = references[own.optimizers]
        found = run(
            OPTIMIZERS[own.optimizers] | on_device(args.device, own.is_bf16, own.is_compiled)
        )
        losses = np.array([[point["loss"] for point in side.points] for side in (expected, found)])
        loss = np.abs(losses[0] - losses[1]).max()
        # Adam makes whole steps of rounding errors, so one small tensor proves nothing under it.
        by_tensor = own.optimizers == "sgd"
        dense = update_error(start.dense, expected.dense, found.dense, by_tensor=by_tensor)
        tables = update_error(start.tables, expected.tables, found.tables, by_tensor=by_tensor)
        update = np.max([dense, tables])
        is_whole = len(found.points) == CHECK_STEPS
        agrees = bool(is_whole and loss <= own.loss_limit and update <= own.update_limit)
        all_agree &= agrees
        print(
            f"{name:8}{own.name:16}loss {loss:.1e} (limit {own.loss_limit:.0e})  "
            f"updates {update:.1e} (limit {own.update_limit})  {'ok' if agrees else 'DISAGREES'}"
        )
    return all_agree


def speed_and_loss(points: list[dict[str, Any]]) -> tuple[float, float]:
    """The first point ends the warm-up. A step waits for the device, so no work is left out."""
    first, *timed = points
    seconds = timed[-1]["train_seconds"] - first["train_seconds"]
    loss = float(np.mean([point["loss"] for point in timed]))
    return (timed[-1]["samples"] - first["samples"]) / seconds, loss


def race(name: str, data_dir: Path, size: Size, args: argparse.Namespace) -> None:
    """The sides take turns. Noise only ever slows a run, so each side's fastest counts."""
    model = sized_model(name, size.shape, data_dir)
    is_bf16 = args.device == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    settings = on_device(args.device, is_bf16, args.compile)
    settings |= {"data.batch_size": size.batch, "train.log_every_steps": size.warm_up}
    table_rows, batches = host_tables.load(name, data_dir, size.batch)
    distinct = [host_tables.with_distinct_ids(batch) for batch in batches]
    peers = {"plain PyTorch": batches, "PyTorch, distinct rows": distinct}
    weights = sum(weight.numel() for weight in RACED[name](size.shape).parameters())

    runs: dict[str, list[tuple[float, float]]] = {side: [] for side in ["xdl", *peers]}
    for _ in range(size.rounds):
        ours = train(model, settings, args.threads, with_tables=False)
        if sum(tensor.size for tensor in ours.dense.values()) != weights:
            raise SystemExit(
                f"error: {model_file(name)} and the peer's {name} are different models"
            )
        if ours.points[-1]["step"] != len(batches):
            raise SystemExit(f"error: xdl and the peer trained {name} on different batches")
        runs["xdl"].append(speed_and_loss(ours.points))
        for side, own in peers.items():
            torch.manual_seed(0)
            peer = host_tables.Trainer(
                RACED[name](size.shape),
                (table_rows, size.shape.dim),
                own,
                device=args.device,
                is_bf16=is_bf16,
                is_compiled=args.compile,
            )
            runs[side].append(peer.time_epoch(size.warm_up))
            del peer

    mode = ("bf16" if is_bf16 else "f32") + (", compiled" if args.compile else ", eager")
    print(f"\n{name}: {weights:,} dense weights, {table_rows:,} rows of {size.shape.dim}, {mode}")
    our_speed, _ = max(runs["xdl"])
    for side, results in runs.items():
        speed, loss = max(results)
        line = f"  {side:24}{speed:10,.0f} samples/s  loss {loss:.4f}"
        if side in peers:
            line += f"  ratio {our_speed / speed:.2f}"
        if side == "plain PyTorch":
            line += f"  target {TARGET}: {'met' if our_speed >= TARGET * speed else 'missed'}"
        print(line)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a trial, whose speeds mean nothing")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="on both sides")
    parser.add_argument("--model", choices=CHECKED, help="only this one; din has no race")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU; try --device cpu --small")
    return args


def main() -> None:
    args = parse_args()
    size = SMALL if args.small else FULL
    names = [args.model] if args.model else list(CHECKED)
    torch.set_num_threads(args.threads)
    device = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(f"{device}, {args.threads} host threads, PyTorch {torch.__version__}")

    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, CHECKED[name]) for name in names}
        for folder in set(folders.values()):
            write_data(folder.name, size.steps * size.batch, folder)

        print(f"\n{CHECK_STEPS} steps against the native back end in f32, largest differences:")
        if failed := [name for name in names if not check(name, folders[name], args)]:
            raise SystemExit(f"error: the back ends disagree on {', '.join(failed)}")

        print(
            f"\nThe race: {size.steps - size.warm_up} batches of {size.batch} after {size.warm_up} "
            f"to warm up, best of {size.rounds}"
        )
        for name in names:
            if name in RACED:
                race(name, folders[name], size, args)
    if args.small or args.device == "cpu":
        print("\nThe target is for a GPU at full size, so this run does not test it.")


if __name__ == "__main__":
    main()
