"""A cluster whose disk fails, or fills up, at each storage operation in turn."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from programs import ROOT, run, succeed

FLAGS = "--workers 2 --servers 2 --set checkpoint.every_steps=5 --set checkpoint.keep=1"
TRAIN = ["xdl-train", "--model", ROOT / "tests/fixtures/steps.toml", *FLAGS.split()]


def last_checkpoint(folder):
    summary = json.loads((folder / "summary.json").read_text())
    manifest = json.loads((folder / summary["checkpoint"] / "manifest.json").read_text())
    return summary["samples"], [file["xxh3"] for file in manifest["files"]]


@pytest.mark.parametrize("how", [{}, {"FAIL_STAYS": "1"}], ids=["fails once", "fills up"])
def test_no_failure_costs_more_than_a_restart(how, tmp_path):
    library, counter, folder = tmp_path / "failing.so", tmp_path / "counter", tmp_path / "stored"
    source = Path(__file__).with_name("failing_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    train = [*TRAIN, "--output", folder, "--set", "train.log_every_steps=5"]

    def train_failing_at(number):
        shutil.rmtree(folder, ignore_errors=True)
        counter.write_bytes(bytes(8))
        settings = {"FAIL_FOLDER": folder, "FAIL_COUNTER": counter, "FAIL_AT": number}
        variables = {key: str(value) for key, value in settings.items()}
        return run(tmp_path, *train, LD_PRELOAD=str(library), **variables, **how)

    assert train_failing_at(10**9).returncode == 0
    operations, want = int.from_bytes(counter.read_bytes(), "little"), last_checkpoint(folder)
    failures = 0
    for number in range(1, operations + 1):
        done = train_failing_at(number)
        if done.returncode != 0:
            failures += 1
            assert done.returncode == 1 and "stored" in done.stderr, (number, done.stderr)
            if any(folder.glob("checkpoints/*/manifest.json")):
                succeed(tmp_path, "xdl", "inspect", folder, "--verify")
            succeed(tmp_path, *train)
        assert last_checkpoint(folder) == want, number
    assert failures > operations / 2 > 40
