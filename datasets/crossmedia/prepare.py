"""Write made-up clicks on pictured ads beside this file. Needs `pip install numpy pyarrow`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
ROWS = {"train": 16_000, "test": 4_000}
# What each digit in an ad adds to the logit, and what it adds to be the digit that the user likes.
APPEAL, MATCH = np.array([1, -2, 0, -1, 1, -3, 0, -2, -1, -3]), 4


def clicks(rows: int, images: pa.Table, rng: np.random.Generator) -> pa.Table:
    ids, digits = images["image_id"].to_numpy(), images["label"].to_numpy()
    by_digit = [ids[digits == digit] for digit in range(10)]
    liked = rng.integers(10, size=rows)
    shown = np.where(rng.random(rows) < 0.25, liked, rng.integers(10, size=rows))
    logits = APPEAL[shown] + MATCH * (shown == liked)
    columns = {
        "user_id": rng.integers(200, size=rows),
        "city": rng.integers(20, size=rows),
        "user_images": [rng.choice(by_digit[digit], rng.integers(1, 6)) for digit in liked],
        "ad_image": [rng.choice(by_digit[digit]) for digit in shown],
        "price": rng.random(rows).round(2).astype(np.float32),
        "quality": rng.random(rows).round(1).astype(np.float32),
        "click": rng.random(rows) < 1 / (1 + np.exp(-logits)),
    }
    return pa.table(columns)


def main() -> None:
    rng = np.random.default_rng(0)
    for split, rows in ROWS.items():
        images = pq.read_table(HERE.parent / "mnist" / f"{split}.parquet")
        pq.write_table(clicks(rows, images, rng), HERE / f"{split}.parquet", compression="zstd")


if __name__ == "__main__":
    main()
