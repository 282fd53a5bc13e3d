"""Grow one table to many rows; print its memory, step time, saves and restore as JSON lines.

A followed folder feeds the run one phase at a time. Every batch has 26,624 distinct ids, and the
tower is tiny, so that the table is nearly all of a step.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH = 1024
IDS_A_ROW = 26
IDS_A_STEP = BATCH * IDS_A_ROW
WARM_UP_STEPS = 1500
TIMED_STEPS = 300
MODEL = """
data = { train = "data", follow = true, shuffle = false, batch_size = 1024 }
sparse.ids = { dim = 16 }
layers.logit = { type = "mlp", inputs = ["ids"], units = [64], output_units = 1 }
tasks.click = { metrics = ["logloss"] }
train = { log_every_steps = 1 }
checkpoint = { every_steps = 1_000_000, keep = 1, full_every = 2 }
"""
KINDS = {
    "f32": (128, []),
    "f16": (36, ["tables.precision=f16", "optimizer.sparse.type=rowwise_adagrad"]),
}


def report(**figures: Any) -> None:
    rounded = {key: round(v, 3) if isinstance(v, float) else v for key, v in figures.items()}
    print(json.dumps(rounded), flush=True)


class Run:
    """A followed run, with its resident memory at each step that was seen."""

    def __init__(self, folder: Path, settings: list[str]) -> None:
        self.folder = folder
        self.settings = settings
        self.steps = 0
        self.files = 0
        self.resident: list[tuple[int, int]] = []
        (folder / "data").mkdir()
        (folder / "model.toml").write_text(MODEL)

    def stage(self, ids_of: Callable[[int], np.ndarray], steps: int) -> range:
        """Writes the ids of some more steps under a hidden name, and returns those steps."""
        self.files += 1
        schema = pa.schema({"ids": pa.list_(pa.int64()), "label": pa.int8()})
        path = self.folder / f"data/.{self.files:04}.parquet"
        delta = {"ids.list.element": "DELTA_BINARY_PACKED"}
        with pq.ParquetWriter(path, schema, use_dictionary=False, column_encoding=delta) as out:
            for first in range(0, steps, 32):
                ids = np.concatenate([ids_of(at) for at in range(first, min(first + 32, steps))])
                lists = pa.ListArray.from_arrays(np.arange(0, len(ids) + 1, IDS_A_ROW), ids)
                out.write_table(pa.table([lists, ids[::IDS_A_ROW] // 7 % 2], schema=schema))
        self.steps += steps
        return range(self.steps - steps, self.steps)

    def grow(self, rows: int, to: int) -> range:
        block = np.arange(IDS_A_STEP)
        return self.stage(lambda at: rows + at * IDS_A_STEP + block, -((rows - to) // IDS_A_STEP))

    def revisit(self, rows: int, steps: int) -> range:
        random = np.random.default_rng(self.files)
        return self.stage(lambda _: random.choice(rows, IDS_A_STEP, False), steps)

    def release(self, last: int | None = None) -> None:
        for path in sorted(self.folder.glob("data/.*"))[:last]:
            path.rename(path.with_name(path.name[1:]))

    @contextmanager
    def running(self) -> Iterator[None]:
        command = ["xdl-train", "--model=model.toml", "--output=run"]
        command += [f"--set={setting}" for setting in self.settings]
        self.process = subprocess.Popen(command, cwd=self.folder)
        try:
            yield
        finally:
            self.process.kill()
            self.process.wait()

    def step(self) -> int:
        try:
            with open(self.folder / "run/metrics.jsonl", "rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                return int(json.loads(log.read().split(b"\n")[-2])["step"])
        except (FileNotFoundError, IndexError):
            return 0

    def wait(self, is_done: Callable[[], bool]) -> float:
        start = time.perf_counter()
        while not is_done():
            if self.process.poll() is not None:
                raise SystemExit("the run has ended")
            pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
            self.resident.append((self.step(), pages * os.sysconf("SC_PAGE_SIZE")))
            time.sleep(0.01)
        return time.perf_counter() - start

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"run/checkpoints/step-{step:012}"

    def save(self, step: int) -> dict[str, float]:
        """Waits for a step, and then for its checkpoint."""
        self.wait(lambda: self.step() >= step)
        first = len(self.resident) - 1
        manifest = self.checkpoint(step) / "manifest.json"
        seconds = self.wait(manifest.exists)
        sizes = [size for _, size in self.resident[first:]]
        return {
            "seconds": seconds,
            "mb": sum(file["bytes"] for file in json.loads(manifest.read_text())["files"]) / 1e6,
            "memory_added": max(sizes) / sizes[0] - 1,
        }

    def milliseconds(self, steps: range) -> np.ndarray:
        """Each step's, but for the first, which has waited for its file."""
        lines = (self.folder / "run/metrics.jsonl").read_text().splitlines()
        times = np.array([json.loads(line)["train_seconds"] for line in lines])
        return np.diff(times[steps.start : steps.stop]) * 1e3


def disk_speeds(folder: Path) -> tuple[float, float]:
    """MB a second, written and read past the page cache."""
    path = folder / "probe"
    speeds = []
    for ends in (
        ["if=/dev/zero", f"of={path}", "oflag=direct", "conv=fsync"],
        [f"if={path}", "of=/dev/null", "iflag=direct"],
    ):
        start = time.perf_counter()
        subprocess.run(["dd", *ends, "bs=16M", "count=256", "status=none"], check=True)
        speeds.append(2**32 / 1e6 / (time.perf_counter() - start))
    path.unlink()
    return speeds[0], speeds[1]


def forget_cached(folder: Path) -> None:
    for path in folder.rglob("*.parquet"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def large(run: Run, rows: int, row_bytes: int) -> None:
    write_speed, read_speed = disk_speeds(run.folder)
    report(disk_write_mb_s=write_speed, disk_read_mb_s=read_speed)
    warm_up = run.stage(lambda _: np.arange(IDS_A_STEP), WARM_UP_STEPS)
    first = run.grow(IDS_A_STEP, 10**7)
    small_rows = (1 + len(first)) * IDS_A_STEP
    small = run.revisit(small_rows, TIMED_STEPS)
    second = run.grow(small_rows, rows)
    big = run.revisit(rows, TIMED_STEPS)
    run.release()
    with run.running():
        full = run.save(run.steps)
        base = np.median([size for step, size in run.resident if step in warm_up[-500:]])
        grown = [(step, size) for step, size in run.resident if step in first or step in second]
        held = [(s - WARM_UP_STEPS - TIMED_STEPS * (s in second)) * IDS_A_STEP for s, _ in grown]
        extra = [(size - base) / n - row_bytes for (_, size), n in zip(grown, held) if n >= 5e6]
        report(rows=rows, gib=grown[-1][1] / 2**30, extra_bytes=extra[-1], most=max(extra))
        steps = [float(np.mean(run.milliseconds(phase))) for phase in (small, big)]
        growing = np.concatenate([run.milliseconds(phase) for phase in (first, second)])
        report(step_ms_at_10m=steps[0], step_ms=steps[1], ratio=steps[1] / steps[0])
        report(growing_step_ms=float(np.mean(growing)), slowest=float(max(growing)))
        speed = full["mb"] / full["seconds"]
        report(save="full", **full, mb_s=speed, of_disk=speed / write_speed)

        run.revisit(rows, round(rows / 100 / IDS_A_STEP))
        run.release()
        part = run.save(run.steps)
        shares = {f"of_full_{key}": part[key] / full[key] for key in ("seconds", "mb")}
        report(save="1% changed", **part, **shares)

    next_step = run.revisit(rows, 1).stop
    beside = run.revisit(rows, 10 * TIMED_STEPS)
    run.release(1)
    forget_cached(run.folder / "run")
    with run.running():
        seconds = run.wait(lambda: run.step() >= next_step)
        speed = (full["mb"] + part["mb"]) / seconds
        report(restore_seconds=seconds, mb_s=speed, of_disk=speed / read_speed)
        # A run saves only if it finds no new file, so the next one waits until the save has begun.
        run.wait(run.checkpoint(next_step).exists)
        run.release()
        figures = run.save(next_step)
        during = run.milliseconds(range(beside.start, run.step()))
        times = {"step_ms": float(np.mean(during)), "slowest": float(max(during))}
        report(save="full, while training", **figures, steps=len(during), **times)


def stream(run: Run, period: int) -> None:
    """Every id is new, and expires."""
    run.settings += [f"tables.expire_after_steps={period}", "checkpoint.full_every=1"]
    run.grow(0, 10 * period * IDS_A_STEP)
    run.release()
    with run.running():
        run.wait(lambda: run.step() >= run.steps)
    periods = [[size for step, size in run.resident if step // period == at] for at in range(10)]
    report(most_mib_in_each_period=[max(sizes) >> 20 for sizes in periods])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS, help="with Adagrad, and with row-wise Adagrad")
    parser.add_argument("--rows", type=int, default=10**8)
    parser.add_argument("--expire-after-steps", type=int, help="measure a stream of new ids")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    args = parser.parse_args()
    row_bytes, settings = KINDS[args.kind]
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        run = Run(Path(folder), list(settings))
        if args.expire_after_steps:
            stream(run, args.expire_after_steps)
        else:
            large(run, args.rows, row_bytes)
