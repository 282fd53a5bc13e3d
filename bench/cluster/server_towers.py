"""Print what a server tower saves in traffic, for content 4,096 wide, on 2 servers and 2 workers.

The dense network is tiny, and all that workers and servers send each other counts as the images'.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.traffic import train

IMAGES = 20_000
WIDTH = 4096
BATCH = 512
BATCHES = 120
HISTORY = 10
WORKERS = 2
MODEL = f"""
data = {{ train = "rows.parquet", batch_size = {BATCH}, shuffle = false }}
sparse = {{ seen = {{ server_tower = "images" }}, ad = {{ share = "seen" }} }}
layers.logit = {{ type = "mlp", inputs = ["seen", "ad"], output_units = 1 }}
tasks.click = {{}}
[server_towers]
images = {{ content = "images.parquet", id = "id", vector = "x", units = [256, 64, 12] }}
"""


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = np.random.default_rng(0)
    ids = (IMAGES * rng.random((BATCHES * BATCH, 1 + HISTORY)) ** 3).astype(np.int64)
    content = pa.FixedSizeListArray.from_arrays(rng.random(IMAGES * WIDTH, np.float32), WIDTH)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(pa.table({"id": range(IMAGES), "x": content}), folder / "images.parquet")
        rows = {"ad": ids[:, 0], "seen": list(ids[:, 1:]), "label": ids[:, 0] % 2}
        pq.write_table(pa.table(rows), folder / "rows.parquet")
        (folder / "model.toml").write_text(MODEL)
        run = train(folder / "model.toml", [], WORKERS, 2)

    def distinct(parts: int) -> int:
        return sum(len(np.unique(part)) for part in np.split(ids, parts))

    shipped = distinct(BATCHES) * WIDTH * 4 // BATCHES
    shown = {
        "each_batch": {
            "distinct_images": distinct(BATCHES) // BATCHES,
            "content_bytes": shipped,
            "bytes_between_workers_and_servers": run["message_bytes"],
            "bytes_between_servers": run["peer_bytes"],
        },
        "saving": round(shipped / run["message_bytes"], 1),
        "distinct_images_of_all_steps": distinct(BATCHES // WORKERS),
        "tower_runs": run["server_towers"]["images"]["runs"],
    }
    print(json.dumps(shown))
