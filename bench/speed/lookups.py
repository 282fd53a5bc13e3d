"""Measure side tables: training beside the joined file, memory, and requests by ids.

Each part makes its own data and prints JSON lines. Times are medians of interleaved rounds.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.serve_load import serve

ITEMS = 200_000
USERS = 100_000
HISTORY = 50
ITEM_COLUMNS = {"category": 800, "brand": 20_000, "seller": 50_000, "colour": 30}
USER_COLUMNS = {"city": 2_000, "segment": 12}
FIELDS = ["user", "item", *ITEM_COLUMNS, *USER_COLUMNS]
LOOKUPS = """
lookups.items = { path = "items.parquet", key = "item" }
lookups.users = { path = "users.parquet", key = "user" }
"""
MLP = f"""
sparse.fields = {{ columns = {FIELDS} }}
dense.price = {{}}
layers.logit = {{ type = "mlp", inputs = ["fields", "price"], units = [200, 80], output_units = 1 }}
tasks.click = {{}}
"""
DIN = MLP.replace('"price"]', '"price", "interest"]') + (
    """
sparse.hist_item = { share = "fields.item", pool = "none" }
sparse.hist_category = { share = "fields.category", pool = "none" }
layers.interest.type = "din_attention"
layers.interest.query = ["fields.item", "fields.category"]
layers.interest.keys = ["hist_item", "hist_category"]
"""
)


def side_table(
    key: str, rows: int, columns: dict[str, int], random: np.random.Generator
) -> pa.Table:
    """Keys are sparse 64-bit numbers, and the other columns strings."""
    values = {
        name: np.char.add(f"{name}-", random.integers(0, kinds, rows).astype(str))
        for name, kinds in columns.items()
    }
    return pa.table({key: random.integers(0, 1 << 62, rows), **values})


def write_log(folder: Path, rows: int) -> None:
    """Writes the side tables, `ids.parquet` and `joined.parquet`."""
    random = np.random.default_rng(0)
    items = side_table("item", ITEMS, ITEM_COLUMNS, random)
    items = items.append_column("price", pa.array(random.random(ITEMS, np.float32)))
    users = side_table("user", USERS, USER_COLUMNS, random)
    pq.write_table(items, folder / "items.parquet")
    pq.write_table(users, folder / "users.parquet")

    def popular_items(count: int) -> np.ndarray:
        return (random.random(count) ** 4 * ITEMS).astype(np.int64)

    offsets = np.concatenate([[0], np.cumsum(random.integers(1, HISTORY + 1, rows))])
    seen = items.select(["item", "category"]).take(popular_items(offsets[-1]))
    chosen = popular_items(rows)
    columns = {"label": pa.array(random.random(rows) < 0.1 + chosen % 5 / 10)}
    for table in (items.take(chosen), users.take(random.integers(0, USERS, rows))):
        columns |= dict(zip(table.column_names, table.columns, strict=True))
    for name in seen.column_names:
        columns[f"hist_{name}"] = pa.ListArray.from_arrays(offsets, seen[name].combine_chunks())
    joined = pa.table(columns)
    ids = joined.select(["label", "user", "item", "hist_item"])
    pq.write_table(joined, folder / "joined.parquet", row_group_size=1 << 16)
    pq.write_table(ids, folder / "ids.parquet", row_group_size=1 << 16)


def train(folder: Path, model: str, output: str) -> dict[str, Any]:
    (folder / "model.toml").write_text(model)
    start = time.perf_counter()
    command = ["xdl-train", "--model=model.toml", f"--output={output}"]
    process = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"training failed on this model:\n{model}")
    wall_s = time.perf_counter() - start
    summary = json.loads((folder / output / "summary.json").read_text())
    manifest = json.loads((folder / output / summary["checkpoint"] / "manifest.json").read_text())
    return {
        "wall_s": wall_s,
        "samples_per_s": summary["samples_per_second"],
        "peak_mib": usage.ru_maxrss / 1024,
        "weights": [file["xxh3"] for file in manifest["files"]],
    }


def training(folder: Path, rounds: int) -> None:
    write_log(folder, 1 << 20)
    for name, model in [("mlp", MLP), ("din", DIN)]:
        models = {
            "joined": f'{model}data.train = "joined.parquet"',
            "ids": f'{model}{LOOKUPS}data.train = "ids.parquet"',
        }
        runs: dict[str, list[dict[str, Any]]] = {side: [] for side in models}
        for number in range(rounds):
            for side, text in models.items():
                runs[side].append(train(folder, text, f"{name}-{side}-{number}"))
        figures: dict[str, Any] = {"model": name}
        for side, own in runs.items():
            for figure in ("samples_per_s", "wall_s"):
                figures[f"{side}_{figure}"] = round(
                    statistics.median(run[figure] for run in own), 2
                )
        figures["same_weights"] = runs["ids"][0]["weights"] == runs["joined"][0]["weights"]
        print(json.dumps(figures), flush=True)


def large_table(kind: str, rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    numbers = random.permutation(rows)
    if kind == "int32 key, one int32":
        return pa.table({"key": numbers.astype(np.int32), "a": (numbers % 999).astype(np.int32)})
    if kind == "int64 key, one int32":
        return pa.table({"key": numbers * 7919 << 20, "a": (numbers % 999).astype(np.int32)})
    texts = pa.array(numbers).cast(pa.string())
    short = pa.array(numbers % 9).cast(pa.string())
    return pa.table({"key": texts, "a": short, "b": texts, "c": pa.array(numbers % 999)})


def write_large_table(folder: Path, kind: str, rows: int) -> None:
    table = large_table(kind, rows)
    pq.write_table(table, folder / "large.parquet")
    pq.write_table(table.slice(0, 1000), folder / "small.parquet")
    log = table.slice(0, 1000).select(["key"]).append_column("label", [np.arange(1000) % 2])
    pq.write_table(log, folder / "log.parquet")
    described = {"columns": table.column_names[1:], "arrow_mib": table.nbytes / 2**20}
    (folder / "table.json").write_text(json.dumps(described))


def memory(folder: Path, _: int) -> None:
    """The peak of a whole run with ten million keys, less that with a thousand."""
    for number, kind in enumerate(["int32 key, one int32", "int64 key, one int32", "strings"]):
        # A child starts with its parent's peak, so the table is made in another process.
        writer = multiprocessing.Process(target=write_large_table, args=(folder, kind, 10**7))
        writer.start()
        writer.join()
        table = json.loads((folder / "table.json").read_text())
        runs = {}
        for size in ("small", "large"):
            model = f"""
                data.train = "log.parquet"
                lookups.table = {{ path = "{size}.parquet", key = "key" }}
                sparse.all = {{ columns = {table["columns"]} }}
                layers.logit = {{ type = "sum", inputs = "all" }}
                tasks.click = {{}}
            """
            runs[size] = train(folder, model, f"{size}-{number}")
        added_mib = runs["large"]["peak_mib"] - runs["small"]["peak_mib"]
        figures = {
            "table": kind,
            "arrow_mib": round(table["arrow_mib"]),
            "added_mib": round(added_mib),
            "ratio": round(added_mib / table["arrow_mib"], 2),
            "added_s": round(runs["large"]["wall_s"] - runs["small"]["wall_s"], 1),
        }
        print(json.dumps(figures), flush=True)


def xdl(folder: Path, *words: str) -> str:
    done = subprocess.run(["xdl", *words], cwd=folder, check=False, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def prepare_shop(folder: Path, candidates: int) -> dict[int, list[dict[str, Any]]]:
    """Trains `run` by the untouched commands. Returns a later request's rows for some users."""
    random = np.random.default_rng(0)
    rows = 400_000
    items = side_table("item", 20_000, ITEM_COLUMNS, random)
    pq.write_table(items, folder / "items.parquet")
    users = random.integers(0, 4_000, rows)
    chosen = (random.random(rows) ** 4 * len(items)).astype(np.int64)
    times = np.sort(random.integers(1_700_000_000, 1_730_000_000, rows))
    labels = random.random(rows) < 0.1 + chosen % 5 / 10
    log = pa.table(
        {"user": users, "item": items["item"].take(chosen), "time": times, "label": labels}
    )
    pq.write_table(log, folder / "log.parquet")
    sequences = ["--by=user", "--time=time", "--columns=item", "--counts"]
    xdl(folder, "sequences", "log.parquet", *sequences, "--output=data")
    model = xdl(folder, "init", "data", "--label=label", "--join=items.parquet")
    (folder / "shop.toml").write_text(model)
    command = ["xdl-train", "--model=shop.toml", "--output=run", "--set=train.max_steps=50"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)

    asked = np.concatenate(
        [random.choice(2 * candidates, candidates, replace=False) for _ in range(16)]
    )
    later = {
        "user": np.repeat(np.arange(16), candidates),
        "item": items["item"].take(asked),
        "time": np.full(len(asked), 1_730_100_000),
        "label": np.zeros(len(asked), bool),
    }
    pq.write_table(pa.table(later), folder / "later.parquet")
    # The rows are spelt by a run over the whole log, which owes nothing to the latest state.
    xdl(
        folder,
        "sequences",
        "log.parquet",
        "later.parquet",
        *sequences,
        "--test-from=1730100000",
        "--output=spelt",
    )
    by_item = {item["item"]: item for item in items.to_pylist()}
    requests: dict[int, list[dict[str, Any]]] = {}
    for row in pq.read_table(folder / "spelt/test.parquet").to_pylist():
        histories = {
            f"hist_{name}": [by_item[item][name] for item in row["hist_item"]]
            for name in ITEM_COLUMNS
        }
        requests.setdefault(row["user"], []).append(row | by_item[row["item"]] | histories)
    return requests


def body(rows: list[dict[str, Any]], names: list[str]) -> bytes:
    """A request with the user's columns in `shared`, as a careful client sends it."""
    of_user = [
        name
        for name in names
        if name in ("user", "time") or name.endswith("_user") or name.startswith("hist_")
    ]
    instances = [{name: row[name] for name in names if name not in of_user} for row in rows]
    request = {"shared": {name: rows[0][name] for name in of_user}, "instances": instances}
    return json.dumps(request, separators=(",", ":")).encode()


def requests(folder: Path, rounds: int) -> None:
    """The median time of a request on an idle server, as its client sees it."""
    by_user = prepare_shop(folder, 500)
    with serve(folder / "run") as server:
        connection = server.connect()
        connection.request("GET", "/v1/models/shop")
        inputs = [input["name"] for input in json.load(connection.getresponse())["inputs"]]
        sides = {
            "ids": ["user", "time", "item"],
            "spelt": [name for name in inputs if name in by_user[0][0]],
        }
        for candidates in (1, 20, 500):
            bodies = {
                side: [body(rows[:candidates], names) for rows in by_user.values()]
                for side, names in sides.items()
            }
            times: dict[str, list[float]] = {side: [] for side in sides}
            answers: dict[str, list[bytes]] = {side: [] for side in sides}
            for number in range(300 * rounds):
                for side, own in bodies.items():
                    start = time.perf_counter()
                    connection.request("POST", "/v1/models/shop:predict", own[number % len(own)])
                    answer = connection.getresponse()
                    answers[side].append(answer.read())
                    times[side].append(time.perf_counter() - start)
                    if answer.status != 200:
                        raise SystemExit(answers[side][-1].decode())
            ms = {
                f"{side}_ms": round(1000 * statistics.median(own), 3) for side, own in times.items()
            }
            figures = {"candidates": candidates, "spelt_inputs": len(sides["spelt"]), **ms}
            print(
                json.dumps(figures | {"same_bits": answers["ids"] == answers["spelt"]}), flush=True
            )


PARTS: dict[str, Callable[[Path, int], None]] = {
    "training": training,
    "memory": memory,
    "requests": requests,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        PARTS[args.part](Path(folder), args.rounds)
