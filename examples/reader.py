"""Streams a file: train = { command = ["python", "reader.py", "rows.parquet"] }"""

import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq

rank, workers, skip = (int(os.environ[f"XDL_{name}"]) for name in ("RANK", "WORKERS", "SKIP_ROWS"))
rows = pq.read_table(sys.argv[1])
with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
    stream.write_table(rows[rank::workers][skip:], max_chunksize=4096)
