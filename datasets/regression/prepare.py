"""Write a made-up regression beside this file. Needs `pip install numpy pyarrow`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
ROWS = {"train": 8_000, "test": 1_000}


def main() -> None:
    rng = np.random.default_rng(0)
    for split, rows in ROWS.items():
        x = rng.uniform(-2, 2, size=(rows, 3)).round(2)
        y = np.column_stack([np.sin(x[:, 0]) + x[:, 1] / 2, x[:, 1] * x[:, 2] / 2])
        y = (y + rng.normal(0, 0.1, size=y.shape)).round(2)
        columns = {"x": list(x.astype(np.float32)), "y": list(y.astype(np.float32))}
        pq.write_table(pa.table(columns), HERE / f"{split}.parquet", compression="zstd")


if __name__ == "__main__":
    main()
