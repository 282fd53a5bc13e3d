"""A source that is quiet for longer than every timeout is waited for, and the run is saved."""

import json
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import eventually, free_addresses, running, succeed

MODEL = """
data = { train = { command = [PYTHON, "reader.py"] }, batch_size = 50 }
sparse.row = { dim = 1, max_rows = 100_000 }
layers.logit = { type = "mlp", inputs = ["row"], output_units = 1 }
tasks.click = {}
train = { lease_seconds = 0.5, peer_timeout_seconds = 2 }
checkpoint.every_seconds = 1
"""
# Each rank has 300 rows. The last rank's go quiet after 120, until there is a file `go`.
READER = """
import os, sys, time, pyarrow as pa
told = [int(os.environ["XDL_" + key]) for key in "RANK WORKERS SKIP_ROWS TRIAL".split()]
rank, workers, skip, trial = told
print(os.getpid(), file=open("readers", "a"), flush=True)
while not os.path.exists("begin"):
    time.sleep(0.05)
rows = pa.table({"row": range(300 * rank, 300 * rank + 300), "label": [0, 1] * 150})
with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
    for first in range(skip, 300, 10):
        is_held = first >= 120 and rank == workers - 1 and not (trial and os.path.exists("quick"))
        while is_held and not os.path.exists("go"):
            time.sleep(0.05)
        stream.write_table(rows[first : first + 10])
        sys.stdout.flush()
"""
TRAIN = ["xdl-train", "--model=model.toml", "--output=run", "--threads=1"]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL.replace("PYTHON", json.dumps(sys.executable)))
    (tmp_path / "reader.py").write_text(READER)
    (tmp_path / "begin").touch()
    (tmp_path / "quick").touch()
    return tmp_path


def saved_samples(project):
    manifests = sorted(project.glob("run/checkpoints/*/manifest.json"))
    return json.loads(manifests[-1].read_text())["samples"] if manifests else 0


def counts(project):
    last = max((project / "run/checkpoints").iterdir())
    return pq.read_table(last / "tables/row")["count"].to_pylist()


def has_live_reader(project):
    def is_alive(process):
        try:
            return b"reader.py" in Path(f"/proc/{process}/cmdline").read_bytes()
        except OSError:
            return False

    return any(map(is_alive, (project / "readers").read_text().split()))


@pytest.mark.parametrize(
    "way, saved",
    [
        ("--workers=2", 200),
        ("--workers=2 --servers=1 --set=train.mode=async", 400),
        ("--workers=2 --set=train.mode=local_sgd", 400),
    ],
)
def test_a_run_with_a_quiet_rank_saves_stops_at_a_signal_and_goes_on(project, way, saved):
    train = [*TRAIN, *way.split(), "--set=train.lease_seconds=9"]
    with running(project, *train) as (process, log):
        eventually(lambda: process.poll() is not None or saved_samples(project) == saved)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143, log()
    eventually(lambda: not has_live_reader(project))
    (project / "go").touch()
    succeed(project, *train)
    assert counts(project) == [1] * 600


def test_max_idle_seconds_ends_the_stream_with_all_its_rows_learnt(project):
    (project / "quick").unlink()
    succeed(project, *TRAIN, "--set=train.max_idle_seconds=4", "--set=train.max_steps=99")
    assert counts(project) == [1] * 120
    assert not has_live_reader(project)


def test_a_signal_before_the_first_rows_ends_the_reader_too(project):
    (project / "begin").unlink()
    with running(project, *TRAIN) as (process, _):
        eventually(lambda: (project / "readers").exists() and has_live_reader(project))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    eventually(lambda: not has_live_reader(project))


def start_cluster(stack, project, *flags):
    """Two servers and two workers, each with its log."""
    cluster = [*TRAIN, *flags, "--workers=2", f"--ps-hosts={','.join(free_addresses(2))}"]
    roles = [(job, index) for job in ("server", "worker") for index in (0, 1)]
    words = [[*cluster, f"--job-name={job}", f"--task-index={index}"] for job, index in roles]
    return [stack.enter_context(running(project, *own)) for own in words]


def test_a_cluster_waits_for_a_readers_first_rows_and_for_its_later_ones(project):
    (project / "begin").unlink()
    with ExitStack() as stack:
        members = start_cluster(stack, project)
        eventually(lambda: "waiting for rank 0's rows" in members[0][1]())
        time.sleep(2)
        (project / "begin").touch()
        eventually(lambda: members[3][0].poll() or "waiting for rank 1's rows" in members[3][1]())
        (project / "go").touch()
        for process, log in members:
            assert process.wait(60) == 0, log()
    assert counts(project) == [1] * 600


def test_a_cluster_waits_for_a_followed_folders_first_file_and_for_later_ones(project):
    def deliver(first):
        rows = np.arange(first, first + 100)
        pq.write_table(
            pa.table({"row": rows, "label": rows % 2}), project / f"inbox/{first}.parquet"
        )

    (project / "inbox").mkdir()
    follow = ["--set=data.train=inbox", "--set=data.follow=true", "--set=train.max_steps=2"]
    with ExitStack() as stack:
        members = start_cluster(stack, project, *follow)
        for first, quiet_seconds in (0, 7), (100, 4):
            time.sleep(quiet_seconds)
            deliver(first)
        for process, log in members:
            assert process.wait(60) == 0, log()
    assert counts(project) == [1] * 200
