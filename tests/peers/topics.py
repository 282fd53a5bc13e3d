"""A topic on librdkafka's mock cluster, and a model whose weights count each message's visits."""

import json
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer
from programs import ROOT, eventually, run, running, succeed

sys.path.append(str(ROOT / "bench"))
from harness.mock_kafka import FETCH, LIST_OFFSETS, METADATA, MockKafka

__all__ = ["FETCH", "LIST_OFFSETS", "METADATA", "MockKafka"]

MODEL = """
data = { train = { kafka = "ADDRESS", topic = "clicks" }, follow = true, batch_size = 16 }
# `max_rows` makes the table count its ids.
sparse.row = { dim = 1, max_rows = 1_000_000 }
dense.price = {}
layers.logit = { type = "mlp", inputs = ["row", "price"], output_units = 1 }
tasks.click = {}
checkpoint = { every_seconds = 0.2, full_every = 1 }
"""
# The run ends soon after the last message.
UNTIL_IDLE = ["--set=train.max_idle_seconds=0.3", "--set=data.train.max_wait_seconds=0"]


def click(row: int) -> dict[str, Any]:
    return {"row": row, "price": row % 7, "label": row % 2}


def as_arrow(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=50)
    return sink.getvalue().to_pybytes()


class Topic:
    def __init__(self, kafka: MockKafka, partitions: int, **settings: Any) -> None:
        kafka.create_topic("clicks", partitions)
        self.partitions = partitions
        self.producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0} | settings)

    def send(self, messages: Iterable[Any], partition: int | None = None) -> None:
        """Bytes and None go as they are, and all else as JSON. Partitions take turns."""
        for place, message in enumerate(messages):
            is_raw = message is None or isinstance(message, bytes)
            value = message if is_raw else json.dumps(message).encode()
            own = place % self.partitions if partition is None else partition
            self.producer.produce("clicks", value, key=b"k", partition=own)
        assert self.producer.flush(30) == 0

    def send_clicks(self, rows: Iterable[int], partition: int | None = None) -> None:
        self.send(map(click, rows), partition)


def manifests(output: Path) -> list[Path]:
    return sorted(output.glob("checkpoints/step-*/manifest.json"))


def saved_samples(output: Path) -> int:
    try:
        return json.loads(manifests(output)[-1].read_text())["samples"]
    except (IndexError, FileNotFoundError):
        return 0


def visits(output: Path) -> dict[int, int]:
    """How often the last checkpoint has learnt each row."""
    table = pq.read_table(manifests(output)[-1].with_name("tables") / "row")
    return dict(zip(table["id"].to_pylist(), table["count"].to_pylist(), strict=True))


def once(*ranges: Iterable[int]) -> dict[int, int]:
    return {row: 1 for rows in ranges for row in rows}


def write_model(folder: Path, kafka: MockKafka) -> None:
    (folder / "m.toml").write_text(MODEL.replace("ADDRESS", kafka.address))


def train(folder: Path, *flags: str, output: str = "run") -> dict[str, Any]:
    """Learn what the topic has, and return the summary."""
    succeed(folder, "xdl-train", "--model=m.toml", f"--output={output}", *UNTIL_IDLE, *flags)
    return json.loads((folder / output / "summary.json").read_text())


def refusal(folder: Path, *flags: str, **variables: str) -> str:
    """The error of a run that must fail."""
    words = ["--model=m.toml", "--output=run", *UNTIL_IDLE, *flags]
    done = run(folder, "xdl-train", *words, **variables)
    assert done.returncode in (1, 2), done.stderr
    assert "help: " in done.stderr
    return done.stderr


def advised_flag(error: str) -> str:
    return "--set=" + re.findall(r"--set '(.*)'", error)[-1]


def training(folder: Path, *flags: str) -> AbstractContextManager[Any]:
    """A run that goes on until it is stopped."""
    return running(folder, "xdl-train", "--model=m.toml", "--output=run", *flags)


def wait_for_samples(folder: Path, samples: int) -> None:
    eventually(lambda: saved_samples(folder / "run") >= samples)
