"""Files of extreme shapes, and settings whose values only an outsider's sums can check."""

import json
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import BIN, succeed

MODEL = """
data = { train = "data", batch_size = 4096 }
sparse.id = { dim = 4, init = { type = "truncated_normal", stddev = 0.5 } }
dense.x = { columns = ["x{1..40}"] }
layers.out = { type = "mlp", inputs = ["id", "x"], output_units = 1 }
tasks.y = { loss = "mse", label = "id" }
optimizer.sparse.lr = 0
"""


def write(folder, parts, name="data"):
    (folder / name).mkdir()
    (folder / "model.toml").write_text(MODEL)
    for at, ids in enumerate(parts):
        ones = pa.array(np.ones(len(ids), np.float32))
        table = pa.table({"id": ids} | {f"x{column}": ones for column in range(1, 41)})
        pq.write_table(table, folder / f"{name}/{at}.parquet", row_group_size=len(ids))


def test_one_row_group_of_millions_of_rows_is_never_held_whole(tmp_path):
    write(tmp_path, [np.arange(6_000_000) % 100])
    command = [BIN / "xdl-train", "--model=model.toml", "--set=train.max_steps=200"]
    process, peak = subprocess.Popen(command, cwd=tmp_path), 0
    while process.poll() is None:
        with open(f"/proc/{process.pid}/statm") as pages:
            peak = max(peak, int(pages.read().split()[1]) * 4096)
    assert process.returncode == 0 and 0 < peak < 6_000_000 * 41 * 4 / 2


def test_thousands_of_tiny_files_give_each_row_once_with_its_first_values_and_errors(tmp_path):
    write(tmp_path, np.arange(6000).reshape(2000, 3))
    write(tmp_path, np.arange(3000, 9000).reshape(1500, 4), "test")
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run", "--set=data.eval=test")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["samples"] == summary["tables"]["id"]["rows"] == 6000
    rows = pq.read_table(tmp_path / "run" / summary["checkpoint"] / "tables/id")["embedding"]
    # Cut at two deviations, a normal keeps 0.88 of its spread.
    assert np.std(rows.to_pylist()) == pytest.approx(0.5 * 0.8796, rel=0.02)
    flags = ["--checkpoint=run", "--data=test", "--output=y.parquet", "--keep=id"]
    succeed(tmp_path, "xdl", "predict", *flags)
    scored = pq.read_table(tmp_path / "y.parquet")
    errors = scored["y"].to_numpy() - scored["id"].to_numpy()
    assert summary["eval"]["y"] == pytest.approx(
        {"mae": np.abs(errors).mean(), "mse": np.mean(errors**2)}
    )
