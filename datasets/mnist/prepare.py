"""Write MNIST's four IDX downloads as train.parquet and test.parquet.

Needs `pip install numpy pyarrow`.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PIXELS = 28 * 28
# For each of our files: the start of the downloads' names, and its first image's id.
SPLITS = {"train": ("train", 0), "test": ("t10k", 60_000)}


def read(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path, help="the folder with the four .gz files")
    parser.add_argument("output", type=Path)
    for split in SPLITS:
        parser.add_argument(f"--{split}", type=int, metavar="N", help="keep the first N images")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for split, (prefix, first) in SPLITS.items():
        labels = read(args.downloads / f"{prefix}-labels-idx1-ubyte.gz", 8)
        pixels = read(args.downloads / f"{prefix}-images-idx3-ubyte.gz", 16)
        columns = {
            "image_id": first + np.arange(len(labels)),
            "label": labels,
            "pixels": pa.FixedSizeListArray.from_arrays(pixels, PIXELS),
        }
        table = pa.table(columns).slice(0, getattr(args, split))
        path = args.output / f"{split}.parquet"
        pq.write_table(table, path, row_group_size=5_000, compression="zstd", compression_level=19)


if __name__ == "__main__":
    main()
