"""Helpers for Delta tables. What `deltalake` cannot write is built from the protocol."""

import base64
import json
import struct
import uuid
import zlib

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
B85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def clicks(first, count, **more):
    """Each row has a number of its own in `row`."""
    row = np.arange(first, first + count)
    return pa.table({"row": row, "item": row % 7, "label": row % 2, **more})


def live_rows(path, **options):
    """By deltalake's query engine, which follows deletion vectors and column mapping."""
    query = QueryBuilder().register("t", DeltaTable(path, **options))
    return pa.table(query.execute("select * from t").read_all())


def commits(path):
    return sorted((path / "_delta_log").glob("*.json"))


def actions(path, kind):
    lines = [line for commit in commits(path) for line in commit.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(path, *new_actions):
    name = f"{int(commits(path)[-1].stem) + 1:020}.json"
    (path / "_delta_log" / name).write_text("\n".join(map(json.dumps, new_actions)))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": {**versions, "readerFeatures": features, "writerFeatures": features}}


def change_schema(path, change, *more_actions):
    """Commits the table's fields as `change` leaves them."""
    metadata = actions(path, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    commit(path, {"metaData": {**metadata, "schemaString": json.dumps(schema)}}, *more_actions)


def z85(data):
    return base64.b85encode(data, pad=True).translate(bytes.maketrans(B85, Z85)).decode()


def bitmap(rows):
    """A portable 64-bit Roaring bitmap of one array container, after Delta's magic number."""
    assert len(rows) <= 4096 and max(rows) < 1 << 16
    header = struct.pack("<IQI", 1681511377, 1, 0)
    return header + struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)


def delete_by_vector(path, add, rows, inline):
    """The actions that delete these rows of a file."""
    data = bitmap(list(rows))
    vector = {"sizeInBytes": len(data), "cardinality": len(rows)}
    if inline:
        vector |= {"storageType": "i", "pathOrInlineDv": z85(data)}
    else:
        name = uuid.uuid4()
        framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
        (path / f"deletion_vector_{name}.bin").write_bytes(framed)
        vector |= {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    return [{"remove": remove}, {"add": {**add, "deletionVector": vector}}]
