"""Tries the package that this Python has installed: both programs start, and a model learns."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import xdl

for program in ("xdl", "xdl-train"):
    subprocess.run([Path(sysconfig.get_path("scripts"), program), "--help"], check=True)

random = np.random.default_rng(0)
items = random.integers(20, size=20_000)
is_liked = items % 2 == 0
clicked = random.random(len(items)) < np.where(is_liked, 0.8, 0.2)
rows = pa.table({"item_id": items, "clicked": clicked})

with tempfile.TemporaryDirectory() as folder:
    model = xdl.init(rows, label="clicked")
    xdl.train(model, output=Path(folder, "run"), quiet=True)
    scores = xdl.load(Path(folder, "run")).predict(rows).column(0).to_numpy()

assert scores[is_liked].min() > scores[~is_liked].max(), "the model has not learnt"
print(f"xdl {xdl.__version__} from {Path(xdl.__file__).parent} trains")
