"""Drop files into a followed folder; print how long each takes to change a served score."""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness.paths import model_file
from harness.serve_load import PREDICT, Server, bodies, serve

CHECKPOINT_SECONDS = 2
WATCH_SECONDS = 1
FILES = 12
ROWS = 16_384


def scores(server: Server, body: str) -> object:
    with closing(server.connect()) as connection:
        connection.request("POST", PREDICT, body)
        return json.load(connection.getresponse())["predictions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="of the `din` workload")
    args = parser.parse_args()
    rows = pq.read_table(args.data_dir / "test")
    (body,) = bodies(args.data_dir, 1, 10)
    pauses = np.random.default_rng(1).uniform(0, 3, FILES)
    delays = []
    with tempfile.TemporaryDirectory() as scratch:
        inbox = Path(scratch, "inbox")
        run = Path(scratch, "run")
        shutil.copytree(args.data_dir / "train", inbox)
        settings = [f"data.train={inbox}", "data.eval=[]", "data.follow=true"]
        settings += [f"checkpoint.every_seconds={CHECKPOINT_SECONDS}", "checkpoint.full_every=100"]
        command = ["xdl-train", f"--model={model_file('din')}", f"--output={run}"]
        command += [f"--set={setting}" for setting in settings]
        subprocess.run([*command, "--set=train.max_idle_seconds=0"], check=True)
        pq.write_table(rows.slice(len(rows) - ROWS), inbox / "w.parquet")
        trainer = subprocess.Popen(command)
        try:
            with serve(run, "--watch", str(WATCH_SECONDS)) as server:
                for number, pause in enumerate(pauses):
                    time.sleep(pause)
                    before = scores(server, body)
                    start = time.perf_counter()
                    first = number * ROWS % (len(rows) - ROWS)
                    pq.write_table(rows.slice(first, ROWS), inbox / f"x{number:02}.parquet")
                    while scores(server, body) == before:
                        time.sleep(0.02)
                    delays.append(round(time.perf_counter() - start, 2))
        finally:
            trainer.terminate()
            trainer.wait()
    print(json.dumps({"allowed": CHECKPOINT_SECONDS + WATCH_SECONDS, "seconds": sorted(delays)}))
