"""A cluster whose disk fails, or fills up, at each storage operation in turn."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from programs import BIN, ROOT, eventually, run, succeed

FLAGS = "--workers 2 --servers 2 --set checkpoint.every_steps=6 --set checkpoint.keep=1"
# So a run that can only wait for its save gives up after two seconds.
FLAGS += " --set train.peer_timeout_seconds=40"
TRAIN = ["xdl-train", "--model", ROOT / "tests/fixtures/steps.toml", *FLAGS.split()]


def last_checkpoint(folder):
    summary = json.loads((folder / "summary.json").read_text())
    manifest = json.loads((folder / summary["checkpoint"] / "manifest.json").read_text())
    return summary["samples"], [file["xxh3"] for file in manifest["files"]]


@pytest.fixture
def library(tmp_path):
    built, source = tmp_path / "failing.so", Path(__file__).with_name("failing_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, source, "-ldl"], check=True)
    return built


@pytest.mark.parametrize("way", [[], ["--servers=2"]], ids=["one process", "a cluster"])
def test_training_goes_on_while_the_disk_is_full_and_is_saved_once_it_is_not(
    way, library, tmp_path
):
    folder, counter, log = tmp_path / "stored", tmp_path / "counter", tmp_path / "log"
    counter.write_bytes(bytes(8))
    settings = {"LD_PRELOAD": library, "FAIL_FOLDER": folder, "FAIL_COUNTER": counter}
    settings |= {"FAIL_AT": 2**40, "FAIL_STAYS": 1}
    flags = ["--set=train.epochs=100000", "--set=checkpoint={every_steps=10,full_every=5}", *way]

    def set_count(count):
        with counter.open("r+b") as file:
            file.write(count.to_bytes(8, "little"))

    def saved():
        return [int(step) for step in re.findall(r"saved .*step-(\d+)", log.read_text())]

    def logged_step():
        return max(map(int, re.findall(r"step (\d+)/", log.read_text())), default=0)

    variables = os.environ | {key: str(value) for key, value in settings.items()}
    line = [BIN / "xdl-train", *TRAIN[1:3], *flags, "--output", folder]
    with log.open("w") as stderr, subprocess.Popen(line, env=variables, stderr=stderr) as job:
        try:
            eventually(lambda: len(saved()) > 2)
            set_count(2**41)
            eventually(lambda: "will be tried again" in log.read_text())
            before = saved()[-1]
            eventually(lambda: logged_step() > before + 200)
            assert saved()[-1] == before
            set_count(0)
            eventually(lambda: saved()[-1] > before + 200)
        finally:
            job.terminate()
    assert job.returncode == 143, log.read_text()[-2000:]
    succeed(tmp_path, "xdl", "inspect", folder, "--verify")
    steps = [json.loads(line)["step"] for line in (folder / "metrics.jsonl").open()]
    assert set(range(1, before + 200)) <= set(steps)


@pytest.mark.parametrize("how", [{}, {"FAIL_STAYS": "1"}], ids=["fails once", "fills up"])
def test_no_failure_costs_more_than_a_restart(how, library, tmp_path):
    def train_failing_at(number):
        """Returns whether that failed the run, the operations counted, and the final weights."""
        folder, counter = tmp_path / f"stored-{number}", tmp_path / f"counter-{number}"
        counter.write_bytes(bytes(8))
        settings = {
            "LD_PRELOAD": library,
            "FAIL_FOLDER": folder,
            "FAIL_COUNTER": counter,
            "FAIL_AT": number,
        }
        variables = {key: str(value) for key, value in settings.items()}
        done = run(tmp_path, *TRAIN, "--output", folder, **variables, **how)
        if done.returncode != 0:
            assert done.returncode == 1 and folder.name in done.stderr, (number, done.stderr)
            if any(folder.glob("checkpoints/*/manifest.json")):
                succeed(tmp_path, "xdl", "inspect", folder, "--verify")
            succeed(tmp_path, *TRAIN, "--output", folder)
        return (
            done.returncode != 0,
            int.from_bytes(counter.read_bytes(), "little"),
            last_checkpoint(folder),
        )

    failed, operations, want = train_failing_at(10**9)
    assert not failed
    # The runs spend most of their time waiting.
    with ThreadPoolExecutor(6) as pool:
        failures, _, weights = zip(*pool.map(train_failing_at, range(1, operations + 1)))
    assert all(each == want for each in weights) and operations > 80
    # One failure ends a run only as it starts or writes its summary. A save is tried again.
    assert sum(failures) > operations / 2 if how else 0 < sum(failures) < operations / 3
