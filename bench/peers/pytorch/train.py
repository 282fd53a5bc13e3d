"""Train a PyTorch peer for one epoch and print one JSON line of speed, memory and test AUC."""

import argparse
import ctypes
import json
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

if "--plain" not in sys.argv:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for the tables.
    # conda-forge links Sleef dynamically: torch.compile misses it and falls back to scalar code.
    if (sleef := Path(sys.prefix, "lib", "libsleef.so")).exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peers import common
from peers.common import BATCH
from peers.pytorch import families, feed, models
from workloads import auc

TABLES = {"torch": models.TorchTables, "fbgemm": models.FbgemmTables, "flat": models.FlatTables}
PLAIN = {"tables": "torch", "gemm": "stock", "compile": False, "attention": "padded"}
TUNED = {"tables": "flat", "gemm": "onednn", "compile": True, "attention": "folded"}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=common.MODELS)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--plain", action="store_true", help="ordinary eager, padded PyTorch")
    parser.add_argument("--tables", choices=TABLES)
    parser.add_argument("--gemm", choices=["stock", "onednn"])
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
    parser.add_argument("--attention", choices=["padded", "jagged", "folded"])
    parser.add_argument("--share", action="store_true", help="feed's user once for each request")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, help="stop after this many batches")
    parser.set_defaults(**(PLAIN if parser.parse_args().plain else TUNED))
    args = parser.parse_args()
    if args.share and args.model != "feed":
        parser.error("only feed has requests to --share")
    if args.model == "feed" and args.tables != "flat":
        parser.error("feed has only --tables flat")
    return args


def keep_freed_memory() -> None:
    """Stop glibc from unmapping activations, which costs page faults in every step."""
    trim_threshold = -1
    mmap_max = -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**30)
    libc.mallopt(mmap_max, 0)


class Trainer:
    """Tables, dense network, optimizers and ready-made batches for one configuration."""

    batch_size = BATCH

    def __init__(self, args: argparse.Namespace) -> None:
        torch.manual_seed(0)
        self.make_batch: Callable[[common.Split, np.ndarray], models.Batch]
        net: nn.Module
        is_in_parts = args.model in ("dien", "bst")
        if is_in_parts:
            sizes, train, test = common.load_din(args.data_dir)
            compiled = partial(torch.compile, dynamic=True) if args.compile else None
            net = (families.Dien if args.model == "dien" else families.Bst)(compiled)
            groups = [sizes[:1], sizes[1:]]
            self.make_batch = partial(families.sequence_batch, packed=args.model == "dien")
        elif args.model == "din":
            sizes, train, test = common.load_din(args.data_dir)
            groups = [sizes[:1], sizes[1:]]
            net = models.Din(args.attention)
            self.make_batch = partial(models.din_batch, padded=args.attention == "padded")
        else:
            sizes, train, test = common.load_criteo(args.data_dir)
            kinds = {"deepctr": models.DeepCtr, "deepfm": families.DeepFm, "dcn-v2": families.DcnV2}
            net = models.Dlrm(not args.plain) if args.model == "dlrm" else kinds[args.model]()
            groups = [sizes]
            self.make_batch = models.criteo_batch
        for layer in net.modules():
            if isinstance(layer, models.Linear):
                layer.tuned = args.gemm == "onednn"
        self.net = net
        self.rows = sum(sizes)
        self.tables = nn.ModuleList(TABLES[args.tables](group) for group in groups)
        if args.model == "deepfm":
            self.tables.append(models.FlatTables(sizes, 1))
            self.make_batch = families.deepfm_batch
        self.train = self.batches(train, args.steps)
        self.test = self.batches(test, None)
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(net.parameters(), common.DENSE_LR, fused=not args.plain)
        ]
        if args.tables == "torch":
            sparse = self.tables.parameters()
            self.optimizers.append(torch.optim.Adagrad(sparse, common.EMBEDDING_LR, eps=common.EPS))
        is_whole = args.compile and not is_in_parts
        self.loss = torch.compile(self.eager_loss) if is_whole else self.eager_loss

    def batches(self, split: common.Split, limit: int | None) -> list[models.Batch]:
        """Full batches in file order, with indices in the tables' own layout."""
        rows = np.arange(len(split["label"]) // BATCH * BATCH).reshape(-1, BATCH)
        batches = []
        for batch in map(partial(self.make_batch, split), rows[:limit]):
            batch.ids = [table.prepare(ids) for table, ids in zip(self.tables, batch.ids)]
            batches.append(batch)
        return batches

    def inputs(self, batch: models.Batch) -> list[Tensor]:
        return [table(ids) for table, ids in zip(self.tables, batch.ids)] + batch.inputs

    def eager_loss(self, label: Tensor, *inputs: Tensor) -> Tensor:
        loss = F.binary_cross_entropy_with_logits(self.net(*inputs), label)
        return loss + self.net.auxiliary if isinstance(self.net, families.Dien) else loss

    def step(self, batch: models.Batch) -> None:
        self.loss(batch.label, *self.inputs(batch)).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    @torch.no_grad()
    def test_auc(self) -> float:
        scores = torch.cat([self.net(*self.inputs(batch)) for batch in self.test])
        return auc(torch.cat([batch.label for batch in self.test]).numpy(), scores.numpy())


def main() -> None:
    args = parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(args.threads)
    trainer: Any = feed.Trainer(args) if args.model == "feed" else Trainer(args)
    if not args.plain:
        keep_freed_memory()
    speed = common.time_epoch(trainer.step, trainer.train, trainer.batch_size)
    result = {"peer": "torch"} | vars(args) | speed
    del result["data_dir"]
    if args.model != "din":
        del result["attention"]
    if args.model != "feed":
        del result["share"]
    packages = ["torch", "numpy", "pyarrow"] + ["fbgemm-gpu-cpu"] * (args.tables == "fbgemm")
    result |= {
        "test_auc": round(trainer.test_auc(), 4),
        "peak_rss_mb": common.peak_rss_mb(),
        "embedding_rows": trainer.rows,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
    print(json.dumps(result))
