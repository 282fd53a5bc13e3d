"""Train from a local disk and from MinIO in turn; print one JSON line with the speed ratio.

MinIO shares the machine's cores, so `ratio_without_store` takes its CPU time out of the run's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from harness.paths import ROOT, model_file
from harness.processes import cpu_seconds

# The tests' MinIO server lies outside bench/.
sys.path.append(str(ROOT / "tests/peers"))

from minio_server import minio_server  # noqa: E402


def train_seconds(model: str, data: str, variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model_file(model)}", f"--output={run}"]
        command += [f"--set=data.train={data}/train", "--set=data.eval=[]"]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        return float(json.loads(Path(run, "summary.json").read_text())["train_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["deepctr", "dlrm", "din"])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    local = []
    remote = []
    with minio_server() as minio:
        source = str(args.data_dir.absolute() / "train")
        pa.fs.copy_files(source, "lab/train", destination_filesystem=minio.files)
        for _ in range(args.rounds):
            local.append(train_seconds(args.model, str(args.data_dir), {}))
            before = cpu_seconds(minio.process.pid)
            seconds = train_seconds(args.model, "s3://lab", minio.variables)
            remote.append((seconds, cpu_seconds(minio.process.pid) - before))
    seconds, store = min(remote)
    figures = {
        "local_s": min(local),
        "minio_s": seconds,
        "store_cpu_s": store,
        "ratio": min(local) / seconds,
        "ratio_without_store": min(local) / (seconds - store / len(os.sched_getaffinity(0))),
    }
    print(json.dumps({key: round(value, 2) for key, value in figures.items()}))
