"""`train = { command = [...] }`, with pyarrow as the writer."""

import json
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import BIN, ROOT, eventually, run, succeed

MODEL = """
data = { train = "rows.parquet", eval = "test.parquet", batch_size = 50, shuffle = false }
sparse.row = { dim = 2, max_rows = 1_000_000 }
dense.pair = {}
layers.logit = { type = "mlp", inputs = ["row", "pair"], units = [4], output_units = 1 }
tasks.click = {}
train.epochs = 2
"""
# Rank r has the rows from ends[r] to ends[r + 1].
READER = """
import os, sys, time, pyarrow as pa, pyarrow.parquet as pq
told = [int(os.environ["XDL_" + key]) for key in "RANK WORKERS EPOCH SKIP_ROWS TRIAL".split()]
rank, workers, epoch, skip, trial = told
print(*told, file=open("calls", "a"))
ends = [0, 1001] if workers == 1 else [0, 900, 900, 1001]
rows = pq.read_table("rows.parquet")[ends[rank] : ends[rank + 1]]
with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
    for first in range(skip, len(rows), 70):
        stream.write_table(rows[first : first + 70])
        sys.stdout.flush()
        if first > 500 and epoch == 1 and os.path.exists("break"):
            print("the source is down", file=sys.stderr)
            os._exit(3)
        time.sleep(0.2 * (not trial and os.path.exists("slow")))
"""
TRAIN = ["xdl-train", "--model=model.toml"]


def command(*words):
    return f"--set=data.train={{command={json.dumps([sys.executable, *map(str, words)])}}}"


@pytest.fixture
def project(tmp_path):
    rows = np.arange(1001)
    pairs = np.random.default_rng(0).random((1001, 2)).tolist()
    table = pa.table({"row": rows, "pair": pairs, "label": rows % 2})
    pq.write_table(table, tmp_path / "rows.parquet")
    pq.write_table(table.set_column(0, "row", pa.array(1000 - rows)), tmp_path / "test.parquet")
    (tmp_path / "model.toml").write_text(MODEL)
    (tmp_path / "reader.py").write_text(READER)
    return tmp_path


def last_table(run_folder):
    last = max((run_folder / "checkpoints").iterdir())
    return pq.read_table(last / "tables/row").sort_by("id")


def test_the_example_gives_the_weights_of_the_same_rows_in_a_file(project):
    succeed(project, *TRAIN, "--output=file")
    example = command(ROOT / "examples/reader.py", "rows.parquet")
    assert "ok:" in succeed(project, "xdl", "check", "--model=model.toml", example)
    succeed(project, *TRAIN, "--output=stream", example)
    assert last_table(project / "stream").equals(last_table(project / "file"))
    steps = [(project / name / "metrics.jsonl").read_text() for name in ("file", "stream")]
    assert [log.count('"eval"') for log in steps] == [2, 2]


@pytest.mark.parametrize(
    "way",
    [
        "--workers=1",
        "--workers=3",
        "--workers=3 --set=train.replicas_to_aggregate=2",
        "--workers=3 --servers=2 --set=train.mode=async",
        "--workers=3 --set=train.mode=local_sgd",
    ],
)
def test_each_row_is_learnt_once_an_epoch_through_a_readers_failure(project, way):
    train = [*TRAIN, "--output=run", command("reader.py"), *way.split()]
    (project / "break").touch()
    failed = run(project, *train)
    assert failed.returncode == 1 and "| the source is down" in failed.stderr, failed.stderr
    (project / "break").unlink()
    succeed(project, *train)
    assert last_table(project / "run")["count"].to_pylist() == [2] * 1001
    workers = way.split()[0][-1]
    assert f"0 {workers} 1 " in (calls := (project / "calls").read_text())
    assert any(int(line.split()[3]) >= 400 for line in calls.splitlines())

    (project / "calls").unlink()
    assert "has failed" not in succeed(project, "xdl", "inspect", "run", "--verify")
    succeed(project, "xdl", "eval", "--checkpoint=run", "--data=rows.parquet")
    succeed(project, "xdl", "export", "--checkpoint=run", "--output=export")
    succeed(project, *TRAIN, "--output=next", "--init-from=run")
    assert not (project / "calls").exists()


def test_an_epoch_without_rows_fails_and_can_be_resumed(project):
    train = [*TRAIN, "--output=run", command("reader.py")]
    (project / "reader.py").write_text(READER.replace("ends = ", "epoch and exit()\nends = "))
    assert "has given no rows in epoch 1" in run(project, *train).stderr
    (project / "reader.py").write_text(READER)
    succeed(project, *train)
    assert last_table(project / "run")["count"].to_pylist() == [2] * 1001


def test_ctrl_c_saves_and_the_resume_ends_with_the_same_weights(project):
    train = [*TRAIN, command("reader.py"), "--workers=3", "--set=train.log_every_steps=1"]
    succeed(project, *train, "--output=whole")
    (project / "slow").touch()
    process = subprocess.Popen([BIN / train[0], *train[1:], "--output=run"], cwd=project)
    log = project / "run/metrics.jsonl"
    eventually(lambda: log.exists() and log.read_text().count("\n") > 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    (project / "slow").unlink()
    other = run(project, *[word.replace("=3", "=2") for word in train], "--output=run")
    assert other.returncode == 2 and "pass --workers 3" in other.stderr
    succeed(project, *train, "--output=run")
    assert last_table(project / "run").equals(last_table(project / "whole"))


@pytest.mark.parametrize(
    "flags, code, says",
    [
        ([command("-c", "print('label,row')")], 1, 'it begins with "label,row'),
        ([command("-c", "import nothing")], 1, "No module named 'nothing'"),
        ([command("-c", "pass")], 1, "has given no rows"),
        (['--set=data.train={command="no such"}'], 1, 'cannot run "no such"'),
        ([command("reader.py"), "--set=sparse.row.column=rows"], 2, 'the file has "row"'),
        ([command("reader.py"), "--set=data.shuffle=true"], 2, "shuffle in the command"),
        (
            [command("-c", "import time; time.sleep(99)"), "--set=train.max_idle_seconds=0.2"],
            1,
            "has given no rows",
        ),
        ([command("reader.py"), "--set=train.max_idle_seconds=0"], 2, "could write no row"),
    ],
)
def test_a_wrong_command_is_named(project, flags, code, says):
    done = run(project, *TRAIN, *flags)
    assert done.returncode == code and says in done.stderr, done.stderr
    assert not (project / "runs").exists()
