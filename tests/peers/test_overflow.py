"""Finite inputs whose scores overflow are refused by their row, wherever they are scored."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed
from serving import serving

MODEL = """
name = "squares"
data = { train = "train.parquet", batch_size = 50 }
dense.x = {}
layers.logit = { type = "bilinear", left = ["wide"], right = ["wide"] }
layers.wide = { type = "mlp", inputs = ["x"], output_units = 32 }
tasks.click = {}
"""


def write(path, values):
    labels = np.arange(len(values)) % 2
    pq.write_table(pa.table({"x": values, "label": labels}), path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overflow")
    values = np.random.default_rng(0).random(200)
    write(folder / "train.parquet", values)
    (folder / "model.toml").write_text(MODEL)
    succeed(folder, "xdl-train", "--model=model.toml", "--output=run")
    (folder / "data").mkdir()
    write(folder / "data/1.parquet", values)
    values[123] = 1e25
    write(folder / "data/2.parquet", values)
    return folder


@pytest.mark.parametrize("command", ["eval", "predict --output=scores.parquet"])
def test_a_command_names_the_file_and_the_row(folder, command):
    done = run(folder, "xdl", *command.split(), "--checkpoint=run", "--data=data")
    assert done.returncode == 1 and "2.parquet: the numbers of row 123 " in done.stderr, done.stderr
    assert not (folder / "scores.parquet").exists()


def test_a_server_names_the_row(folder):
    with serving(folder / "run") as server:
        body = {"instances": [{"x": 0.5}, {"x": 1e25}]}
        status, answer = server.ask("/v1/models/squares:predict", body)
    assert status == 400 and 'row 1 are so large that "click" overflows' in answer["error"]
