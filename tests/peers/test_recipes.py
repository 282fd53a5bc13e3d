"""The recipes in datasets/, on small files in their downloads' formats, and then their models."""

import gzip
import json
import random
import subprocess
import sys

import pyarrow.parquet as pq
from programs import ROOT, succeed


def prepare(folder, name, *arguments):
    script = ROOT / "datasets" / name / "prepare.py"
    subprocess.run([sys.executable, script, *arguments], cwd=folder, check=True)


def train(folder, model, *settings):
    flags = [f"--set={setting}" for setting in settings]
    succeed(folder, "xdl-train", "--model", ROOT / model, "--output=run", *flags)
    return json.loads((folder / "run/summary.json").read_text())


def test_criteo(tmp_path):
    lines = [[str(row % 2), "", "-1", *["7"] * 11, "", *["00000012"] * 25] for row in range(70)]
    text = "".join("\t".join(line) + "\n" for line in lines)
    (tmp_path / "day_0.gz").write_bytes(gzip.compress(text.encode()))
    prepare(tmp_path, "criteo", "day_0.gz", "data")
    row = pq.read_table(tmp_path / "data").to_pylist()[1]
    assert [row[name] for name in ("label", "I1", "I2", "C26")] == [1, None, -1, "00000012"]
    assert train(tmp_path, "datasets/criteo/dcn-v2.toml", "data.train=data")["samples"] == 60


def test_amazon(tmp_path):
    reviews = [
        {"reviewerID": f"U{user}", "asin": f"B{user + day}", "unixReviewTime": day}
        for user in range(30)
        for day in range(5)
    ]
    random.Random(0).shuffle(reviews)
    products = [{"asin": f"B{item}", "categories": [["All", f"K{item % 3}"]]} for item in range(33)]
    for name, lines in (("reviews", map(json.dumps, reviews)), ("meta", map(repr, products))):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    prepare(tmp_path, "amazon", "reviews.gz", "meta.gz", "data")
    rows = pq.read_table(tmp_path / "data/test.parquet").to_pylist()
    positive, negative = (row for row in rows if row["user_id"] == "U1")
    assert positive["hist_item_id"] == ["B1", "B2", "B3", "B4"] == negative["hist_item_id"]
    assert (positive["item_id"], positive["category"], positive["label"]) == ("B5", "K2", True)
    assert not negative["label"] and negative["item_id"] not in ("B1", "B2", "B3", "B4", "B5")
    data = "data.train=data/train.parquet", "data.eval=data/test.parquet"
    assert train(tmp_path, "datasets/amazon/din.toml", *data)["samples"] == 30 * 3 * 2


def test_mnist(tmp_path):
    for prefix in ("train", "t10k"):
        pixels = bytes(value for image in range(3) for value in [image] * 784)
        for name, content in (
            ("labels-idx1", bytes(8) + b"\7\2\1"),
            ("images-idx3", bytes(16) + pixels),
        ):
            (tmp_path / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    prepare(tmp_path, "mnist", ".", "data", "--test=2")
    rows = pq.read_table(tmp_path / "data/test.parquet").to_pylist()
    assert rows[1:] == [{"image_id": 60_001, "label": 2, "pixels": [1] * 784}]
