"""Run xdl-train on a workload, and read its figures from the run's folder."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

Figures = dict[str, float]


def training_flags(model: Path, data_dir: Path) -> list[str]:
    flags = ["--model", str(model)]
    for key, split in (("train", "train"), ("eval", "test")):
        flags += ["--set", f"data.{key}={data_dir / split}"]
    return flags


def run_xdl(command: list[str], with_profile: bool = False) -> Figures:
    """`wall_s` is the whole process, evaluation and the last checkpoint included."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--output", str(run)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{shlex.join(command)} failed")
        wall_s = time.perf_counter() - start
        summary = json.loads((run / "summary.json").read_text())
        figures = {
            "samples": summary["samples"],
            "samples_per_s": summary["samples_per_second"],
            "auc": summary["eval"]["click"]["auc"],
            "wall_s": wall_s,
            "peak_mib": usage.ru_maxrss // 1024,
            "tables_mib": sum(table["bytes"] for table in summary["tables"].values()) // 2**20,
        }
        return figures | profile(run) if with_profile else figures


def profile(run: Path) -> Figures:
    """Return the multiply-adds that were done for a sample, and each stage's share of the time.

    The log has only its own process's work, so the run must not be a cluster's.
    """
    log = run / "metrics.jsonl"
    lines: list[dict[str, Any]] = [json.loads(line) for line in log.read_text().splitlines()]
    points = [point for point in lines if "stage_seconds" in point]
    if not points or any("multiply_adds" not in point for point in points):
        raise SystemExit(f"error: {log} has no multiply_adds; use this checkout's xdl-train")
    stages = points[0]["stage_seconds"]
    seconds = {stage: sum(point["stage_seconds"][stage] for point in points) for stage in stages}
    total = sum(seconds.values())
    seconds["serial"] = sum(point["serial_seconds"] for point in points)
    figures = {f"{stage}_share": own / total for stage, own in seconds.items()}
    multiply_adds = sum(point["multiply_adds"] for point in points)
    return figures | {"multiply_adds": round(multiply_adds / points[-1]["samples"])}
