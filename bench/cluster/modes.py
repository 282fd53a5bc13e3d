"""Print accuracy, time and bytes sent for an MNIST model in each mode, with 3 workers."""

import argparse
import json
from pathlib import Path

from harness.traffic import train

MODES = {
    "sync": [],
    "sync with a backup worker": ["train.replicas_to_aggregate=2"],
    "async": ["train.mode=async"],
    "local SGD": ["train.mode=local_sgd"],
    "Ako, 4 partitions": ["train.mode=ako"],
    "Ako, 1 partition": ["train.mode=ako", "train.ako_partitions=1"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data_dir", type=Path, help="from datasets/mnist/prepare.py")
    args = parser.parse_args()
    data = [f"data.train={args.data_dir}/train.parquet", f"data.eval={args.data_dir}/test.parquet"]
    for mode, settings in [("one process", None), *MODES.items()]:
        workers, servers = (1, 0) if settings is None else (3, 1)
        run = train(args.model, data + (settings or []), workers, servers)
        shown = {key: run[key] for key in ("train_seconds", "message_bytes", "peer_bytes")}
        print(json.dumps({"mode": mode} | run["eval"]["digit"] | shown), flush=True)
