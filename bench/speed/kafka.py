"""Train one model on the same rows from Parquet, JSON messages and Arrow messages, in turn.

It needs an xdl with the feature `kafka`, and confluent-kafka. The broker is librdkafka's mock
cluster, in this process and so on the same cores. It keeps 5 MiB of a partition, so the topics have
many partitions.

A speed is the rows over the wall time from the log's first point to its last, with every wait for
the broker and between rounds. A topic is followed, so each batch is scored before it is learnt.
The followed folder does that too, and shows what it costs.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer

from harness.mock_kafka import MockKafka
from harness.paths import model_file
from peers.common import MODELS

# Each format's speed, as a share of Parquet's.
TARGETS = {"json": 0.5, "arrow": 0.8}
PARTITION_BYTES = 4 << 20
FOLLOW = ["data.follow=true", "train.max_idle_seconds=0"]


def json_messages(table: pa.Table) -> Iterator[bytes]:
    for block in table.to_batches(10_000):
        for row in block.to_pylist():
            yield json.dumps(row, separators=(",", ":")).encode()


def arrow_messages(table: pa.Table, rows: int) -> Iterator[bytes]:
    for block in table.combine_chunks().to_batches(rows):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, block.schema) as writer:
            writer.write_batch(block)
        yield sink.getvalue().to_pybytes()


def fill_topic(kafka: MockKafka, topic: str, messages: list[bytes]) -> None:
    size = sum(map(len, messages))
    partitions = size // PARTITION_BYTES + 1
    print(f"{topic}: {len(messages):,} messages, {size >> 20} MiB, {partitions} partitions")
    kafka.create_topic(topic, partitions)
    settings = {"queue.buffering.max.messages": 0, "linger.ms": 1000, "batch.size": 1 << 18}
    producer = Producer({"bootstrap.servers": kafka.address, **settings})
    for place, message in enumerate(messages):
        producer.produce(topic, message, partition=place % partitions)
    if producer.flush(120):
        raise SystemExit(f"error: {topic} has not taken all messages")


def samples_per_second(model: Path, settings: list[str], threads: int, rows: int) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model}", f"--output={run}", f"--threads={threads}"]
        command += [
            f"--set={own}" for own in ["data.eval=[]", "train.log_every_steps=50", *settings]
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
        first, *_, last = (point for point in lines if "samples" in point)
    if last["samples"] != rows:
        raise SystemExit(f"error: {settings[0]} gave {last['samples']} of {rows} rows")
    return (last["samples"] - first["samples"]) / (last["time"] - first["time"])


def report(speeds: dict[str, list[float]]) -> None:
    medians = {source: statistics.median(own) for source, own in speeds.items()}
    for source, own in speeds.items():
        line = f"{source:16}{medians[source]:9,.0f} samples/s ({min(own):,.0f} to {max(own):,.0f})"
        if source in TARGETS:
            share = medians[source] / medians["Parquet"]
            verdict = "met" if share >= TARGETS[source] else "missed"
            line += f"  {share:.1%} of Parquet's, target {TARGETS[source]:.0%}: {verdict}"
            line += f"; {medians[source] / medians['followed folder']:.0%} of the folder's"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, "logistic"])
    parser.add_argument("data_dir", type=Path, help="a folder that `workloads` wrote")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--arrow-rows", type=int, default=1024, help="in each Arrow message")
    args = parser.parse_args()
    folder = (args.data_dir / "train").absolute()
    files = sorted(folder.glob("*.parquet"))
    if not files:
        parser.error(f"{folder} has no Parquet files; `run.py workloads` writes them")
    table = pa.concat_tables(map(pq.read_table, files))

    with MockKafka(brokers=1) as kafka:
        fill_topic(kafka, "json", list(json_messages(table)))
        fill_topic(kafka, "arrow", list(arrow_messages(table, args.arrow_rows)))
        sources = {"Parquet": [f"data.train={folder}"]}
        sources["followed folder"] = [*sources["Parquet"], *FOLLOW]
        for name in TARGETS:
            topic = f"{{kafka='{kafka.address}', topic='{name}', format='{name}'}}"
            sources[name] = [f"data.train={topic}", "data.train.max_wait_seconds=0", *FOLLOW]
        speeds: dict[str, list[float]] = {name: [] for name in sources}
        for _ in range(args.rounds):
            for name, settings in sources.items():
                speed = samples_per_second(
                    model_file(args.model), settings, args.threads, len(table)
                )
                speeds[name].append(speed)
    print(f"{args.model}: {len(table):,} rows, {args.threads} threads, medians of {args.rounds}")
    report(speeds)
