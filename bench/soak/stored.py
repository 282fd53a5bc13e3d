"""What the run's folder holds, as any reader of its files sees it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

Manifest = dict[str, Any]


def step_folder(run: Path, step: int) -> Path:
    return run / f"checkpoints/step-{step:012}"


def newest_manifest(run: Path) -> Manifest:
    """Empty if there is none."""
    for folder in sorted(run.glob("checkpoints/step-*"), reverse=True):
        # It may be unfinished, or just have been removed.
        with suppress(FileNotFoundError):
            return json.loads((folder / "manifest.json").read_text())
    return {}


def is_held_back(manifest: Manifest) -> bool:
    return (manifest.get("gate") or {}).get("verdict") == "held"


def counts(run: Path, step: int, table: str, ids: int) -> np.ndarray:
    """How often the checkpoint has learnt each id, through its chain of increments."""
    folder = step_folder(run, step)
    parent = json.loads((folder / "manifest.json").read_text()).get("parent")
    found = counts(run, parent["step"], table, ids) if parent else np.zeros(ids, np.int64)
    for path in folder.glob(f"tables/{table}/*.parquet"):
        rows = pq.read_table(path, columns=["id", "count"])
        found[rows["id"].to_numpy()] = rows["count"].to_numpy()
    return found
