"""Two worker processes that average their dense gradients over gloo, and lose one of them."""

import contextlib
import os
import signal
import subprocess
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pyarrow.parquet as pq
import pytest
from common import (
    WHEEL_BIN,
    assert_same_weights,
    clicks,
    eventually,
    next_item_model,
    sequences,
    small_model,
    train,
)

import xdl
from xdl._torch import group

STEPS = 480


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An epoch has 95 batches, so one worker has none in its last step."""
    folder = tmp_path_factory.mktemp("project")
    pq.write_table(clicks(6050), folder / "rows.parquet")
    model = xdl.Model(small_model())
    model["data"]["train"] = "rows.parquet"
    model["layers"]["logit"] |= {"activation": "tanh", "dropout": 0.1, "batch_norm": True}
    model["optimizer"] = {"dense": {"type": "momentum", "lr": 0.02}, "sparse": {"type": "sgd"}}
    model["train"] |= {"backend": "torch", "epochs": 10}
    model["checkpoint"] = {"every_steps": 50}
    model.save(folder / "model.toml")
    return folder


@pytest.fixture(scope="module")
def undisturbed(project):
    return train(project / "model.toml", project / "threads", workers=2)


@contextlib.contextmanager
def start_cluster(project, output):
    words = ["--model", "model.toml", "--output", output, "--workers", "2", "--servers", "2"]
    command = [WHEEL_BIN / "xdl-train", *words]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=project, **options) as cluster:
        try:
            yield cluster
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(cluster.pid, signal.SIGKILL)


def member(cluster, job, index):
    role = f"--job-name {job} --task-index {index}"
    children = psutil.Process(cluster.pid).children()
    return next(child for child in children if role in " ".join(child.cmdline()))


def wait_for_a_checkpoint(output):
    eventually(lambda: list(output.glob("checkpoints/*/manifest.json")))


# Batch normalisation magnifies rounding: after 480 steps, even two of the executor's own
# instruction sets disagree. So it is compared early.
@pytest.mark.parametrize(
    "settings",
    [{"train.max_steps": 20}, {"layers.logit.batch_norm": False}],
    ids=["early", "whole"],
)
def test_all_reduce_gives_the_weights_that_the_servers_would(settings, project, tmp_path):
    runs = [
        train(
            project / "model.toml", tmp_path / name, settings | {"train.backend": name}, workers=2
        )
        for name in ["native", "torch"]
    ]
    assert runs[1].summary["steps"] == settings.get("train.max_steps", STEPS)
    assert_same_weights(*runs, 1e-4)


@pytest.mark.parametrize("kind", ["sasrec", "hstu"])
def test_a_next_item_cluster_gives_the_weights_of_the_executor(kind, tmp_path):
    """The items and their genres lie on two servers, and one worker idles in the last step."""
    pq.write_table(sequences(650), tmp_path / "rows.parquet")
    model = next_item_model(kind, has_times=kind == "hstu", has_genres=True, negatives=30)
    model = xdl.Model(model)
    model["data"]["train"] = "rows.parquet"
    model["train"]["backend"] = "torch"
    model.save(tmp_path / "model.toml")
    with start_cluster(tmp_path, "torch") as cluster:
        log = cluster.communicate(timeout=120)[1]
    assert cluster.returncode == 0, log
    settings = {"train.backend": "native"}
    native = train(tmp_path / "model.toml", tmp_path / "native", settings, workers=2)
    assert native.summary["steps"] == 21
    assert_same_weights(native, xdl.load(tmp_path / "torch"), 1e-4)


@pytest.mark.parametrize("job, index", [("worker", 0), ("worker", 1), ("server", 1)])
def test_a_killed_process_changes_no_bit(job, index, project, undisturbed):
    output = project / f"{job}-{index}"
    with start_cluster(project, output) as cluster:
        wait_for_a_checkpoint(output)
        workers = [member(cluster, "worker", rank) for rank in range(2)]
        sockets = [own for worker in workers for own in worker.net_connections()]
        member(cluster, job, index).kill()
        log = cluster.communicate(timeout=120)[1]
    assert cluster.returncode == 0, log
    assert "goes back to step" in log

    assert {own.laddr.ip for own in sockets if own.status == "LISTEN"} == {"127.0.0.1"}
    assert not (output / "rendezvous").exists()
    assert xdl.load(output).summary["samples"] == 60500
    assert_same_weights(xdl.load(output), undisturbed)


def test_ctrl_c_saves_the_cluster_and_one_process_resumes(project, undisturbed):
    output = project / "interrupted"
    with start_cluster(project, output) as cluster:
        wait_for_a_checkpoint(output)
        os.kill(cluster.pid, signal.SIGINT)
        log = cluster.communicate(timeout=120)[1]
    assert cluster.returncode == 130, log
    assert "goes back" not in log
    assert 50 <= xdl.load(output).summary["steps"] < STEPS
    assert_same_weights(train(project / "model.toml", output, workers=2), undisturbed)


def test_workers_that_share_a_gpu_are_refused():
    keys = {"gpu1": "a", "gpu2": "b"}
    meeting = SimpleNamespace(rank=0, workers=3, set=keys.__setitem__, get=keys.__getitem__)
    group.check_one_gpu_each(meeting, "c")
    with pytest.raises(xdl.UsageError, match="3 workers need a GPU each, and have 2"):
        group.check_one_gpu_each(meeting, "a")


def test_a_collective_is_aborted_once_its_generation_is_over(monkeypatch):
    monkeypatch.setattr(group, "WATCH_SECONDS", 0.01)
    backend = Mock()
    is_outdated = Mock(side_effect=[False, xdl.Error("the store is busy"), True])
    group.Watch(SimpleNamespace(is_outdated=is_outdated), backend).thread.join(30)
    assert (is_outdated.call_count, backend.abort.call_count) == (3, 1)
