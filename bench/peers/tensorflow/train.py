"""Train the deepctr model with TensorFlow for one epoch and print one JSON line.

Modes: single (one process), ps (2 parameter servers + 2 asynchronous workers over loopback
gRPC), tfra (one process, hash-table embeddings from tensorflow-recommenders-addons).
TensorFlow's servers take no credentials, so run ps inside a private network namespace.
"""

import argparse
import json
import multiprocessing as mp
import os
import platform
import socket
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing.synchronize import Barrier
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("no_grpc_proxy", "127.0.0.1")

import numpy as np
import tensorflow.compat.v1 as tf

from peers import common
from peers.common import BATCH, DIM, EMBEDDING_INIT, WARM_UP
from workloads import auc

tf.logging.set_verbosity(tf.logging.ERROR)

Feed = tuple[np.ndarray, np.ndarray, np.ndarray]
SERVERS = WORKERS = 2


@dataclass
class Graph:
    inputs: list[tf.Tensor]
    logits: tf.Tensor
    train: tf.Operation
    rows: tf.Tensor


class Adagrad(tf.train.AdagradOptimizer):
    """Skips the optimizer's own de-duplication, which embed has already done."""

    _resource_apply_sparse_duplicate_indices = tf.train.AdagradOptimizer._resource_apply_sparse


def load(data_dir: Path) -> tuple[list[int], list[Feed], list[Feed]]:
    """Return table sizes and the train and test batches as (label, dense, ids)."""
    sizes, *splits = common.load_criteo(data_dir)
    train, test = (
        [
            (s["label"][i : i + BATCH], s["dense"][i : i + BATCH], s["ids"][i : i + BATCH])
            for i in range(0, len(s["label"]) - BATCH + 1, BATCH)
        ]
        for s in splits
    )
    return sizes, train, test


def embed(ids: tf.Tensor, sizes: list[int], name: str, hashed: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Fetch each distinct row once from one shared table; also return the table's row count."""
    unique, slots = tf.unique(tf.reshape(ids + np.cumsum([0, *sizes[:-1]]), [-1]))
    init = tf.random_uniform_initializer(-EMBEDDING_INIT, EMBEDDING_INIT)
    if hashed:
        from tensorflow_recommenders_addons import dynamic_embedding as de

        table = de.get_variable(name, dim=DIM, initializer=init, devices=["/CPU:0"])
        rows = de.embedding_lookup(table, tf.cast(unique, tf.int64), name=name)
        count = table.size()
    else:
        table = tf.get_variable(name, [sum(sizes), DIM], initializer=init, use_resource=True)
        rows = tf.nn.embedding_lookup(table, unique)
        count = tf.constant(sum(sizes))
    return tf.reshape(tf.gather(rows, slots), [BATCH, len(sizes) * DIM]), count


def build(sizes: list[int], shards: int, hashed: bool = False) -> Graph:
    label = tf.placeholder(tf.float32, [BATCH])
    dense = tf.placeholder(tf.float32, [BATCH, 13])
    ids = tf.placeholder(tf.int32, [BATCH, 26])
    parts = []
    for shard, (first, last) in enumerate(pairwise(range(0, 27, 26 // shards))):
        parts.append(embed(ids[:, first:last], sizes[first:last], f"table{shard}", hashed))
    sparse = tf.trainable_variables()
    x = tf.concat([*(rows for rows, _ in parts), dense], axis=1)
    weights = []
    for i, (fan_in, width) in enumerate(pairwise([26 * DIM + 13, 256, 128, 64, 1])):
        init = tf.random_uniform_initializer(-(fan_in**-0.5), fan_in**-0.5)
        w = tf.get_variable(f"w{i}", [fan_in, width], initializer=init, use_resource=True)
        b = tf.get_variable(f"b{i}", [width], initializer=init, use_resource=True)
        x = tf.nn.bias_add(tf.matmul(x, w), b)
        x = tf.nn.relu(x) if width > 1 else x[:, 0]
        weights += [w, b]
    loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=label, logits=x))
    adagrad = Adagrad(common.EMBEDDING_LR, common.EPS**2)
    if hashed:
        from tensorflow_recommenders_addons import dynamic_embedding as de

        adagrad = de.DynamicEmbeddingOptimizer(adagrad)
    pairs = list(zip(tf.gradients(loss, sparse + weights), sparse + weights))
    train = tf.group(
        adagrad.apply_gradients(pairs[: len(sparse)]),
        tf.train.AdamOptimizer(common.DENSE_LR).apply_gradients(pairs[len(sparse) :]),
    )
    return Graph([label, dense, ids], x, train, tf.add_n([count for _, count in parts]))


def test_auc(sess: tf.Session, graph: Graph, test: list[Feed]) -> float:
    scores = [sess.run(graph.logits, dict(zip(graph.inputs, feed))) for feed in test]
    return round(auc(np.concatenate([feed[0] for feed in test]), np.concatenate(scores)), 4)


def config(args: argparse.Namespace) -> tf.ConfigProto:
    return tf.ConfigProto(
        intra_op_parallelism_threads=args.intra, inter_op_parallelism_threads=args.inter
    )


def run_single(args: argparse.Namespace) -> dict[str, float]:
    sizes, train, test = load(args.data_dir)
    graph = build(sizes, 1, args.mode == "tfra")
    with tf.Session(config=config(args)) as sess:
        sess.run(tf.global_variables_initializer())
        step = sess.make_callable(graph.train, graph.inputs)
        result = common.time_epoch(lambda feed: step(*feed), train)
        return result | {
            "test_auc": test_auc(sess, graph, test),
            "peak_rss_mb": common.peak_rss_mb(),
            "embedding_rows": int(sess.run(graph.rows)),
        }


def run_task(
    args: argparse.Namespace,
    cluster: dict[str, list[str]],
    job: str,
    task: int,
    workers: Barrier,
    everyone: Barrier,
    results: "mp.Queue[dict[str, float]]",
) -> None:
    """Serve or train as one member of the cluster, then report to the parent."""
    tf.disable_eager_execution()
    server = tf.distribute.Server(cluster, job, task, config=config(args))
    result: dict[str, float] = {}
    if job == "worker":
        sizes, train, test = load(args.data_dir)
        here = f"/job:worker/task:{task}"
        with tf.device(tf.train.replica_device_setter(SERVERS, worker_device=here)):
            graph = build(sizes, SERVERS)
        sess = tf.Session(server.target, config=config(args))
        if task == 0:
            sess.run(tf.global_variables_initializer())
        step = sess.make_callable(graph.train, graph.inputs)
        for batches in (train[:WARM_UP], train[WARM_UP:]):
            workers.wait()
            start = time.perf_counter()
            for feed in batches[task::WORKERS]:
                step(*feed)
        workers.wait()
        if task == 0:
            result["samples_per_s"] = round(len(batches) * BATCH / (time.perf_counter() - start))
            result["test_auc"] = test_auc(sess, graph, test)
    everyone.wait()
    results.put(result | {"peak_rss_mb": common.peak_rss_mb()})
    time.sleep(600)  # A server cannot be stopped from inside; the parent ends this process.


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_cluster(args: argparse.Namespace) -> dict[str, float]:
    """Total speed of the workers; memory is summed over the four processes."""
    ctx = mp.get_context("spawn")
    counts = {"ps": SERVERS, "worker": WORKERS}
    cluster = {job: [free_address() for _ in range(count)] for job, count in counts.items()}
    results = ctx.Queue()
    shared = ctx.Barrier(WORKERS), ctx.Barrier(SERVERS + WORKERS), results
    tasks = [
        ctx.Process(target=run_task, args=(args, cluster, job, task, *shared))
        for job, count in counts.items()
        for task in range(count)
    ]
    try:
        for task in tasks:
            task.start()
        while results.qsize() < len(tasks):
            if any(task.exitcode is not None for task in tasks):
                raise SystemExit("a cluster task failed")
            time.sleep(0.2)
        reports = [results.get() for _ in tasks]
    finally:
        for task in tasks:
            if task.is_alive():
                task.terminate()
    return max(reports, key=len) | {"peak_rss_mb": sum(r["peak_rss_mb"] for r in reports)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["deepctr"])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--mode", choices=["single", "ps", "tfra"], default="single")
    parser.add_argument("--intra", type=int, help="threads inside one op (2, or 1 for ps)")
    parser.add_argument("--inter", type=int, default=2, help="ops run at once")
    args = parser.parse_args()
    args.intra = args.intra or (1 if args.mode == "ps" else 2)
    tf.disable_eager_execution()
    with redirect_stdout(sys.stderr):
        result = run_cluster(args) if args.mode == "ps" else run_single(args)
    setup = {"peer": "tensorflow"} | {k: v for k, v in vars(args).items() if k != "data_dir"}
    versions = {"python": platform.python_version(), "tensorflow": tf.__version__}
    print(json.dumps(setup | result | {"versions": versions}))
