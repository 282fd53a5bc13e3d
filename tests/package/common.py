"""The installed package's programs, and what they leave in a run's folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

import xdl

ROOT = Path(__file__).parents[2]
MOVIELENS = ROOT / "datasets/movielens"
MODELS = sorted(path.stem for path in (ROOT / "models").glob("*.toml"))
WHEEL_BIN = Path(sys.executable).parent
# Cargo's build of the programs, which has no Python.
CARGO_BIN = Path(os.environ.get("XDL_BIN", ROOT / "target" / "debug")).absolute()


def run(folder, program, *words, bin=WHEEL_BIN):
    words = [bin / program, *words]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)
    assert "panicked" not in done.stderr, done.stderr
    return done


def succeed(folder, program, *words, bin=WHEEL_BIN):
    done = run(folder, program, *words, bin=bin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def eventually(get):
    for _ in range(6000):
        if found := get():
            return found
        time.sleep(0.02)
    raise TimeoutError


def train(model, output, settings=None, **options):
    return xdl.train(model, output=output, set=settings, quiet=True, **options)


def dense_tensors(run):
    """Every tensor of the run's checkpoint, as the safetensors package reads it."""
    tensors = {}
    for file in Path(run.checkpoint).rglob("*.safetensors"):
        tensors |= load_file(file)
    return tensors


def matrix(column):
    """A column of numbers, or of lists of them, as `[rows, width]`."""
    column = column.combine_chunks()
    values = column if pa.types.is_floating(column.type) else column.flatten()
    return values.to_numpy().reshape(len(column), -1)


def all_weights(run):
    tables = {name: matrix(run.table(name)["embedding"]) for name in run.summary["tables"]}
    return dense_tensors(run) | tables


def log_points(output):
    lines = (Path(output) / "metrics.jsonl").read_text().splitlines()
    return [point for point in map(json.loads, lines) if "loss" in point]


def losses(run):
    return np.array([point["loss"] for point in log_points(run.path)])


def assert_same_weights(one, other, tolerance=0.0):
    ours = all_weights(one)
    theirs = all_weights(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)


def clicks(rows, seed=0):
    """A log in which the user's and the item's own tastes, the city and the price all count."""
    tastes = np.random.default_rng(0).normal(size=(3, 200))
    random = np.random.default_rng(seed + 1)
    users = random.integers(0, 200, rows)
    items = random.integers(0, 100, rows)
    cities = random.integers(0, 8, rows)
    prices = random.normal(size=rows)
    logits = tastes[0, users] + tastes[1, items] + tastes[2, cities] - prices
    histories = [
        random.integers(0, 100, length).tolist() for length in random.integers(0, 20, rows)
    ]
    return pa.table(
        {
            "user_id": users + 1000,
            "item_id": items,
            "city": pa.array([f"city {city}" for city in cities], mask=random.random(rows) < 0.05),
            "price": pa.array(prices, mask=random.random(rows) < 0.05),
            "hist_item_id": pa.array(histories, pa.list_(pa.int64())),
            "clicked": (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.int8),
        }
    )


def small_model(**layers):
    """For `clicks`. `layers` come before the last, which reads them all."""
    inputs = ["user_id", "item_id", "city", "price", "history", *layers]
    return {
        "data": {"batch_size": 64},
        "sparse": {
            "user_id": {"dim": 8},
            "item_id": {"dim": 8},
            "city": {"dim": 4},
            "hist_item_id": {"share": "item_id", "pool": "none"},
        },
        "dense": {"price": {}},
        "layers": {
            "history": {"type": "pool", "inputs": ["hist_item_id"], "pool": "mean"},
            **layers,
            "logit": {"type": "mlp", "inputs": inputs, "units": [16], "output_units": 1},
        },
        "tasks": {"clicked": {"label": "clicked"}},
        "optimizer": {"dense": {"type": "adam", "lr": 0.01}},
        "train": {"log_every_steps": 1},
    }


def sequences(rows, seed=0):
    """Histories with times. Some are empty, too long, or have a null or a repeated item."""
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 30, rows)
    events = [random.choice(150, length + 1, replace=length % 3 == 0) for length in lengths]
    gaps = [random.integers(0, 4, own) * 10 ** random.integers(0, 7, own) for own in lengths]
    return pa.table(
        {
            "item": pa.array([own[-1] for own in events], mask=random.random(rows) < 0.05),
            "genre": [own[-1] % 7 for own in events],
            "hist_item": pa.array(
                [[item or None for item in own[:-1].tolist()] for own in events],
                pa.list_(pa.int64()),
            ),
            "hist_genre": [own[:-1] % 7 for own in events],
            "hist_time": [1_600_000_000 + own.cumsum() for own in gaps],
            "weight": random.integers(0, 5, rows) / 2,
        }
    )


def next_item_model(kind, has_times=False, has_genres=False, **task):
    """For `sequences`. `task` has more keys of its one task."""
    states = {"type": kind, "inputs": ["hist_item"]}
    if kind != "gru":
        states |= {"depth": 2, "heads": 2, "dropout": 0.2}
    model = {
        "data": {"batch_size": 16},
        # The items' table is not the first of its width, if there are genres.
        "sparse": {"genre": {"dim": 8}} if has_genres else {},
        "layers": {"states": states},
        "tasks": {"next": {"loss": "next_item", "query": "states", "candidate": "item", **task}},
        "tables": {"init": {"type": "uniform", "limit": 0.5}},
        "optimizer": {kind: {"type": "sgd", "lr": 0.05} for kind in ["dense", "sparse"]},
        "train": {"log_every_steps": 1},
    }
    model["sparse"]["item"] = {"dim": 8}
    model["sparse"]["hist_item"] = {"share": "item", "pool": "none", "max_length": 20}
    if has_times:
        model["dense"] = {"hist_time": {"transform": "gaps", "shape": 20}}
        states["times"] = "hist_time"
    if has_genres:
        model["tasks"]["next"]["item_features"] = ["genre"]
    return model
