"""A cluster whose disk fails, or fills up, at each storage operation in turn."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from programs import ROOT, run, succeed

FLAGS = "--workers 2 --servers 2 --set checkpoint.every_steps=6 --set checkpoint.keep=1"
TRAIN = ["xdl-train", "--model", ROOT / "tests/fixtures/steps.toml", *FLAGS.split()]


def last_checkpoint(folder):
    summary = json.loads((folder / "summary.json").read_text())
    manifest = json.loads((folder / summary["checkpoint"] / "manifest.json").read_text())
    return summary["samples"], [file["xxh3"] for file in manifest["files"]]


@pytest.mark.parametrize("how", [{}, {"FAIL_STAYS": "1"}], ids=["fails once", "fills up"])
def test_no_failure_costs_more_than_a_restart(how, tmp_path):
    library, source = tmp_path / "failing.so", Path(__file__).with_name("failing_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)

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
    assert all(each == want for each in weights) and sum(failures) > operations / 2 > 40
