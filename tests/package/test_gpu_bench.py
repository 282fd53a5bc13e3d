"""bench/gpu.py, small and on the CPU. Nothing here depends on a speed."""

import importlib
import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from common import ROOT, dense_tensors, losses, matrix, train

TRIAL = ["--device", "cpu", "--small", "--no-compile", "--threads", "1"]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("gpu")


def test_the_command_checks_three_models_and_races_two(tmp_path):
    command = [sys.executable, ROOT / "bench/gpu.py", *TRIAL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    agreed = re.findall(r"^(\S+) .* ok$", done.stdout, re.MULTILINE)
    assert agreed == ["dcn-v2"] * 3 + ["bst"] * 3 + ["din"] * 3
    assert len(re.findall(r"samples/s .* ratio \S+  target 3", done.stdout)) == 2
    assert not list(tmp_path.iterdir())


def test_a_device_that_learns_no_rows_fails_the_check_and_is_not_raced(gpu, monkeypatch, capsys):
    sound = gpu.on_device
    frozen = {"optimizer.sparse": {"type": "sgd", "lr": 1e-30}}
    monkeypatch.setattr(gpu, "on_device", lambda *given: sound(*given) | frozen)
    monkeypatch.setattr(sys, "argv", ["gpu.py", *TRIAL, "--model", "dcn-v2"])
    with pytest.raises(SystemExit, match="disagree on dcn-v2"):
        gpu.main()
    printed = capsys.readouterr().out
    assert printed.count("DISAGREES") == 3
    assert "samples/s" not in printed


def weight_names(*layers):
    return [f"{layer}.{kind}" for layer in layers for kind in ["weight", "bias"]]


# xdl's names for the peer's parameters, in the peer's order.
PARAMETERS = {
    "dcn-v2": weight_names("cross.0", "cross.1", "deep.0", "deep.1", "logit.output"),
    "bst": [
        "states.positions",
        *weight_names("states.0.attention.input", "states.0.attention.output"),
        *weight_names("states.0.mlp.0", "states.0.mlp.output"),
        *weight_names("states.0.attention.norm", "states.0.mlp.norm"),
        *weight_names("interest.0", "interest.output", "logit.0"),
        "logit.0.slope",
        *weight_names("logit.1"),
        "logit.1.slope",
        *weight_names("logit.output"),
    ],
}
# The columns of each table, in the order in which the peer joins the tables.
TABLES = {
    "dcn-v2": {f"fields.C{field}": [f"C{field}"] for field in range(1, 27)},
    "bst": {
        "user_id": ["user_id"],
        "item_id": ["item_id", "hist_item_id"],
        "cate_id": ["cate_id", "hist_cate_id"],
    },
}


def peer_table(run, rows, table_name, columns):
    """The peer numbers ids from 1, as they first appear."""
    cells = [cell for name in columns for cell in rows[name].to_pylist()]
    ids = dict.fromkeys(id for cell in cells for id in (cell if isinstance(cell, list) else [cell]))
    table = run.table(table_name)
    weights = matrix(table["embedding"])
    by_id = dict(zip(table["id"].to_pylist(), weights))
    return np.array([np.zeros_like(weights[0]), *(by_id[id] for id in ids)])


@pytest.mark.parametrize("name", PARAMETERS)
def test_from_the_same_weights_the_peer_takes_the_same_steps(name, gpu, tmp_path):
    gpu.write_data(gpu.CHECKED[name], 256, tmp_path)
    shape = gpu.SMALL.shape
    model = gpu.sized_model(name, shape, tmp_path)
    model["tables"]["init"]["limit"] = 0.5
    settings = {"data.batch_size": 32, "train.log_every_steps": 1}
    frozen = {f"optimizer.{kind}": {"type": "sgd", "lr": 1e-30} for kind in ["dense", "sparse"]}
    start = train(model, tmp_path / "start", settings | frozen)
    expected = losses(train(model, tmp_path / "run", settings))

    rows = pq.read_table(tmp_path / "train")
    table = np.concatenate([peer_table(start, rows, *own) for own in TABLES[name].items()])
    weights = dense_tensors(start)
    _, batches = gpu.host_tables.load(name, tmp_path, 32)
    for own in [batches, list(map(gpu.host_tables.with_distinct_ids, batches))]:
        net = gpu.RACED[name](shape)
        for parameter, key in zip(net.parameters(), PARAMETERS[name], strict=True):
            parameter.data.copy_(torch.from_numpy(weights[key]))
        peer = gpu.host_tables.Trainer(
            net, table.shape, own, device="cpu", is_bf16=False, is_compiled=False
        )
        peer.table.copy_(torch.from_numpy(table))
        found = [float(peer.step(batch)) for batch in own]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
