"""Turn Criteo's train.txt, or a day_N.gz of its terabyte logs, into a folder of Parquet files.

Needs `pip install pyarrow`. It streams, so a file of any size will do.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

TYPES = (
    {"label": pa.int8()}
    | {f"I{i}": pa.int64() for i in range(1, 14)}
    | {f"C{i}": pa.string() for i in range(1, 27)}
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    blocks = csv.open_csv(
        args.download,
        csv.ReadOptions(column_names=list(TYPES), block_size=16 << 20),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=TYPES),
    )
    # xdl skips a name that starts with `_`, so a file that is not whole is never read.
    name = args.download.name.split(".")[0] + ".parquet"
    with pq.ParquetWriter(args.output / f"_{name}", blocks.schema, compression="zstd") as writer:
        for block in blocks:
            writer.write(block)
    (args.output / f"_{name}").rename(args.output / name)


if __name__ == "__main__":
    main()
