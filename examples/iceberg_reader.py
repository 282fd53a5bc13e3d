"""Streams an Iceberg table: train = { command = ["python", "iceberg_reader.py", METADATA] }

METADATA is one of the table's *.metadata.json files, which pins its version through any restart.
"""

import os
import sys

import pyarrow as pa
from pyiceberg.table import StaticTable

rank, workers, skip = (int(os.environ[f"XDL_{name}"]) for name in ("RANK", "WORKERS", "SKIP_ROWS"))
blocks = StaticTable.from_metadata(sys.argv[1]).scan().to_arrow_batch_reader()
with pa.ipc.new_stream(sys.stdout.buffer, blocks.schema) as stream:
    for block in blocks:
        share = block[rank::workers]
        stream.write_batch(share[skip:])
        skip = max(0, skip - len(share))
