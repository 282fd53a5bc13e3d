"""Writes a table's current rows to a Parquet file: table_to_parquet.py TABLE OUTPUT

TABLE is one of an Iceberg table's *.metadata.json files, or a Hudi table's folder.
"""

import sys

import pyarrow.parquet as pq

table, output = sys.argv[1:]
if table.endswith(".metadata.json"):
    from pyiceberg.table import StaticTable

    blocks = iter(StaticTable.from_metadata(table).scan().to_arrow_batch_reader())
else:
    from hudi import HudiTableBuilder

    blocks = iter(HudiTableBuilder.from_base_uri(table).build().read_stream())
first = next(blocks)
with pq.ParquetWriter(output, first.schema) as writer:
    writer.write_batch(first)
    for block in blocks:
        writer.write_batch(block)
