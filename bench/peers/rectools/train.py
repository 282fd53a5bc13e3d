"""Time one epoch of RecTools's SASRec or HSTU on a CPU, and print one JSON line.

LOG is a Parquet file with the columns user, item and order. Each user's last two events are left
out. RecTools makes one row of each user's last LENGTH + 1 events, and pads it to LENGTH. Its
SASRec's feed-forward network is as wide as the model, and its HSTU has none. A sampled softmax
draws its negatives anew for each position.

The clock covers the training batches with their collation. It leaves out the data's preparation and
the first batch, and the rest are scaled to a whole epoch by their rows. RecTools runs with no
logger, checkpoint, progress bar or validation, with dot products for both models, with denormal
numbers flushed, and with an allocator that keeps its memory.
"""

import argparse
import ctypes
import json
import logging
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import HSTUModel, SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet

from peers.common import peak_rss_mb

HELD_OUT = 2
# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


class Clock(Callback):
    """Notes when each batch ends, and its rows."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.rows: list[int] = []

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        self.ends.append(time.perf_counter())
        self.rows.append(len(batch["x"]))

    def seconds_per_row(self) -> float:
        if len(self.ends) < 2:
            raise SystemExit("error: the log fills only one batch; lower --batch-size")
        return (self.ends[-1] - self.ends[0]) / sum(self.rows[1:])


def keep_freed_memory() -> None:
    """glibc would map each large tensor anew, and the kernel would zero its pages at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def training_events(log: Path) -> Dataset:
    events = pd.read_parquet(log, columns=["user", "item", "order"]).sort_values(["user", "order"])
    events = events[events.groupby("user").cumcount(ascending=False) >= HELD_OUT]
    columns = {
        Columns.User: events["user"],
        Columns.Item: events["item"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(events["order"], unit="s"),
    }
    return Dataset.construct(pd.DataFrame(columns))


def new_model(args: argparse.Namespace) -> Any:
    def new_trainer() -> Trainer:
        return Trainer(
            accelerator="cpu",
            devices=1,
            max_epochs=1,
            limit_train_batches=args.max_batches,
            callbacks=[Clock()],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )

    settings = {
        "n_blocks": args.blocks,
        "n_heads": args.heads,
        "n_factors": args.width,
        "session_max_len": args.length,
        "batch_size": args.batch_size,
        "dropout_rate": args.dropout,
        "loss": args.loss,
        "n_negatives": args.negatives or 1,
        "item_net_block_types": [IdEmbeddingsItemNet],
        "similarity_module_kwargs": {"distance": "dot"},
        "get_trainer_func": new_trainer,
    }
    if args.model == "sasrec":
        return SASRecModel(**settings)
    return HSTUModel(relative_time_attention=args.time_bias, **settings)


def parse_arguments() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("model", choices=["sasrec", "hstu"])
    parser.add_argument("log", type=Path, metavar="LOG")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--length", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--loss", choices=["softmax", "sampled_softmax"], default="softmax")
    parser.add_argument("--negatives", type=int, help="for each position of a sampled softmax")
    parser.add_argument("--time-bias", action="store_true", help="for hstu; `order` is the time")
    parser.add_argument("--max-batches", type=int, help="stop after so many, and extrapolate")
    parser.add_argument("--plain-malloc", action="store_true", help="leave the allocator as it is")
    args = parser.parse_args()
    if (args.negatives is None) != (args.loss == "softmax"):
        parser.error("--loss sampled_softmax and --negatives go together")
    if args.time_bias and args.model != "hstu":
        parser.error("only hstu has a --time-bias")
    if args.max_batches is not None and args.max_batches < 2:
        parser.error("--max-batches must be 2 or more, since the first is not timed")
    return args


def main() -> None:
    args = parse_arguments()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    if not args.plain_malloc:
        keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    model = new_model(args).fit(training_events(args.log))
    # RecTools trains with a copy of the trainer, and so of its callbacks.
    (clock,) = (own for own in model.fit_trainer.callbacks if isinstance(own, Clock))
    trained = model.data_preparator.train_dataset
    rows = trained.user_id_map.size
    settings = {name: value for name, value in vars(args).items() if name != "log"}
    result = {
        "peer": "rectools",
        **settings,
        "feed_forward_width": args.width if args.model == "sasrec" else None,
        "rows": rows,
        "targets": len(trained.interactions.df) - rows,
        "items": len(model.data_preparator.get_known_item_ids()),
        "batches_timed": len(clock.ends) - 1,
        "epoch_s": round(clock.seconds_per_row() * rows, 2),
        "peak_rss_mb": peak_rss_mb(),
        "versions": {name: version(name) for name in ["rectools", "torch"]},
    }
    print(json.dumps(result))
