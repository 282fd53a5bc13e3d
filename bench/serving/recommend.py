"""Time the top 100 over HTTP, and measure its recall against NumPy; print one JSON line each.

The log is synthetic, and the model is really trained on it: SASRec of width 64. Items lie in topics
of 200, and topics in families of 50. Popularity has a long tail, and a user stays in one topic with
some steps to its family. An item's vector is its own row plus its topic's and its family's, so the
vectors are clustered, and of uneven lengths, as those of a catalogue with side features are.

One client asks over one connection, with a history of 20 items. The index's recall is measured
against NumPy's exact top 100, on vectors that are rebuilt from the checkpoint's own files.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.serve_load import Server, serve

TOP, WIDTH, HISTORY = 100, 64, 20
TOPIC_ITEMS, FAMILY_TOPICS = 200, 50
RECALL_QUERIES = 200
MODEL = f"""
name = "shop"
[data]
train = "train.parquet"
batch_size = 128
[sparse]
item = {{ dim = {WIDTH} }}
hist_item = {{ share = "item", pool = "none", max_length = {HISTORY} }}
topic = {{ dim = {WIDTH} }}
family = {{ dim = {WIDTH} }}
[layers]
states = {{ type = "sasrec", inputs = ["hist_item"], depth = 2, heads = 2 }}
[tasks.next]
loss = "next_item"
query = "states"
candidate = "item"
item_features = ["topic", "family"]
items = "items.parquet"
negatives = 512
[optimizer]
dense = {{ type = "adam", lr = 0.003 }}
sparse = {{ type = "adam", lr = 0.01 }}
"""


def sequences(random: np.random.Generator, items: int, users: int) -> np.ndarray:
    """`[users, HISTORY + 1]`."""
    shape = (users, HISTORY + 1)
    home = (items // TOPIC_ITEMS * random.random((users, 1)) ** 1.5).astype(np.int64)
    nearby = home - home % FAMILY_TOPICS + random.integers(FAMILY_TOPICS, size=shape)
    topics = np.where(random.random(shape) < 0.8, home, nearby)
    within = (TOPIC_ITEMS * random.random(shape) ** 2).astype(np.int64)
    return (topics * TOPIC_ITEMS + within) % items


def features_of(items: int) -> dict[str, np.ndarray]:
    item = np.arange(items)
    topic = item // TOPIC_ITEMS
    return {"item": item, "topic": topic, "family": topic // FAMILY_TOPICS}


def train(folder: Path, items: int) -> Path:
    events = sequences(np.random.default_rng(1), items, max(items // 5, 5000))
    history = pa.FixedSizeListArray.from_arrays(events[:, :-1].ravel(), HISTORY)
    rows = pa.table({"item": events[:, -1], "hist_item": history})
    pq.write_table(rows, folder / "train.parquet")
    pq.write_table(pa.table(features_of(items)), folder / "items.parquet")
    (folder / "model.toml").write_text(MODEL)
    command = ["xdl-train", "--model", "model.toml", "--output", "run"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "run"


def item_vectors(run: Path, items: int) -> np.ndarray:
    """The sum of each item's three rows. An id that training has not met has zeros."""
    vectors = np.zeros((items, WIDTH), np.float32)
    for name, ids in features_of(items).items():
        table = pq.read_table(max(run.glob("checkpoints/step-*")) / "tables" / name)
        rows = np.zeros((ids.max() + 1, WIDTH), np.float32)
        values = table["embedding"].combine_chunks().flatten().to_numpy()
        rows[table["id"].to_numpy()] = values.reshape(-1, WIDTH)
        vectors += rows[ids]
    return vectors


def query_of(vectors: np.ndarray, answer: dict) -> np.ndarray:
    """The server does not show a query's vector, but its scores of enough items determine it."""
    known = vectors[answer["items"]].astype(np.float64)
    query = np.linalg.lstsq(known, np.array(answer["scores"]), rcond=None)[0]
    if np.abs(known @ query - answer["scores"]).max() > 1e-3:
        raise SystemExit("error: the scores are not products with the checkpoint's vectors")
    return query.astype(np.float32)


def ask(server: Server, bodies: list[dict]) -> tuple[list[dict], np.ndarray]:
    """Each request's list, and its milliseconds."""
    answers, times = [], []
    with closing(server.connect()) as connection:
        for body in [json.dumps(body).encode() for body in bodies]:
            began = time.perf_counter()
            connection.request("POST", "/v1/models/shop:recommend", body)
            text = connection.getresponse().read()
            times.append(1000 * (time.perf_counter() - began))
            answers.append(json.loads(text)["recommendations"][0])
    return answers, np.array(times)


def described(server: Server) -> dict:
    with closing(server.connect()) as connection:
        connection.request("GET", "/v1/models/shop")
        return json.load(connection.getresponse())["recommend"]


def recall(server: Server, vectors: np.ndarray, bodies: list[dict], answers: list[dict]) -> float:
    probes = np.linspace(0, len(vectors) - 1, 8 * WIDTH).astype(int).tolist()
    probing = {"filter": {"item": probes}, "top": len(probes)}
    probed, _ = ask(server, [body | probing for body in bodies])
    shares = []
    for body, answer, probe in zip(bodies, answers, probed, strict=True):
        scores = vectors @ query_of(vectors, probe)
        scores[body["hist_item"]] = -np.inf
        last = np.partition(scores, -TOP)[-TOP]
        # Items that training has not met tie within their topic, and any of them is as good.
        shares.append(np.mean(scores[answer["items"]] >= last - 1e-6))
    return float(np.mean(shares))


def measure(run: Path, items: int, search: str, requests: int) -> dict:
    histories = sequences(np.random.default_rng(2), items, requests)[:, :-1].tolist()
    bodies = [{"hist_item": history, "top": TOP} for history in histories]
    with serve(run, "--search", search) as server:
        began = time.perf_counter()
        while described(server)["search"] == "building":
            time.sleep(0.5)
        index_seconds = time.perf_counter() - began
        # The server measures its recall again on its first requests.
        ask(server, bodies[:300])
        time.sleep(3)
        answers, times = ask(server, bodies)
        about = described(server)
        sample = slice(-RECALL_QUERIES, None)
        measured = recall(server, item_vectors(run, items), bodies[sample], answers[sample])
        return {
            "items": items,
            "search": about["search"],
            "median_ms": round(float(np.median(times)), 2),
            "p99_ms": round(float(np.quantile(times, 0.99)), 2),
            "recall": round(measured, 4),
            "reported_recall": round(about["recall"], 4),
            "index_seconds": round(index_seconds),
            "resident_mib": server.resident_bytes() >> 20,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--requests", type=int, default=2000)
    searches = ["auto", "exact", "index"]
    parser.add_argument("--search", nargs="+", choices=searches, default=["auto"])
    args = parser.parse_args()
    for items in args.items:
        with tempfile.TemporaryDirectory() as scratch:
            run = train(Path(scratch), items)
            for search in args.search:
                print(json.dumps(measure(run, items, search, args.requests)), flush=True)
