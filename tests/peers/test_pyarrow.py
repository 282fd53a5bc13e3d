"""The programs against files that pyarrow writes and reads.

XDL_PARQUET_CORPUS may name more folders of Parquet files, separated as in PATH, such as a checkout
of apache/parquet-testing.
"""

import datetime
import decimal
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from programs import ROOT, run, succeed
from safetensors.numpy import load_file
from sklearn.metrics import log_loss, roc_auc_score

MODEL = """
data.train = "ids.parquet"
sparse.x = { dim = 4, column = %s }
tables.init = { type = "uniform", limit = 0.1 }
layers.logit = { type = "mlp", inputs = ["x"], output_units = 1 }
tasks.score = { label = "the label" }
"""


class Meaningless(Exception):
    pass


def one_id(value, kind):
    """The rule of docs/data.md, as an outside program would write it."""
    if isinstance(value, datetime.date):
        value = value.isoformat()
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        if re.fullmatch(rb"0|-?[1-9][0-9]{0,19}", value) and -(2**63) <= int(value) < 2**64:
            return int(value) % 2**64
        return xxhash.xxh3_64_intdigest(value) if value else None
    if value is None or np.isnan(float(value)):
        return None
    exact = 2 ** {16: 11, 32: 24, 64: 53}[kind.bit_width] if pa.types.is_floating(kind) else 2**64
    if not abs(value) < exact or value != int(value):
        raise Meaningless
    return int(value) % 2**64


def columns(name, kind, listed=False):
    """Each leaf's dotted name, with the types on the way to it; None where it has no meaning."""
    if pa.types.is_dictionary(kind):
        yield from columns(name, kind.value_type, listed)
    elif pa.types.is_struct(kind):
        for field in kind:
            for leaf, way in columns(f"{name}.{field.name}", field.type, listed):
                yield leaf, way and [field.name, *way]
    elif pa.types.is_nested(kind) and listed:
        yield name, None
    elif pa.types.is_map(kind):
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_null
        yield name, [kind] if any(test(kind.item_type) for test in tests) else None
    elif pa.types.is_nested(kind):
        for leaf, way in columns(name, kind.value_type, True):
            yield leaf, way and [kind, *way]
    else:
        yield name, None if pa.types.is_temporal(kind) and not pa.types.is_date(kind) else [kind]


def ids_of(value, way):
    """One row's ids, with their weights."""
    step, *rest = way
    if value is None:
        return []
    if isinstance(step, str):
        return ids_of(value[step], rest)
    if rest:
        return [pair for item in value for pair in ids_of(item, rest)]
    pairs, kind = (value, step.key_type) if pa.types.is_map(step) else ([(value, 1)], step)
    ids = [(one_id(key, kind), 1 if weight is None else weight) for key, weight in pairs]
    return [pair for pair in ids if pair[0] is not None]


def assert_read_as_pyarrow_reads(path, scratch):
    """Each column scores as the ids that pyarrow's reading gives, or is refused by name."""
    try:
        table = pq.read_table(path) if path.is_dir() else pq.ParquetFile(path).read()
    except pa.ArrowInvalid as error:
        pytest.skip(f"pyarrow does not read it: {error}")
    table = table.flatten()
    for field in table.schema:
        for name, way in columns(field.name, field.type):
            try:
                rows = (
                    [ids_of(value, way) for value in table[field.name].to_pylist()] if way else []
                )
            except (Meaningless, OverflowError):
                way, rows = None, []
            folder = scratch / str(len(list(scratch.iterdir())))
            folder.mkdir()
            ids = pa.array(rows or [[]], pa.map_(pa.uint64(), pa.float64()))
            pq.write_table(
                pa.table({name: ids, "the label": [1] * len(ids)}), folder / "ids.parquet"
            )
            (folder / "m.toml").write_text(MODEL % json.dumps(name))
            succeed(folder, "xdl-train", "--model", "m.toml", "--output", "run")
            predict = ["xdl", "predict", "--checkpoint", "run", "--output"]
            done = run(folder, *predict, "got", "--data", path)
            if way is None and table.num_rows:
                assert done.returncode == 1 and f'column "{name}"' in done.stderr, (
                    name,
                    done.stderr,
                )
                continue
            assert done.returncode == 0, done.stderr
            succeed(folder, *predict, "want", "--data", "ids.parquet")
            got, want = (pq.read_table(folder / f)["score"].to_pylist() for f in ("got", "want"))
            assert got == want[: len(rows)], name


EVERY_TYPE = pa.table(
    {
        "int8": pa.array([7, None, -7], pa.int8()),
        "uint64": pa.array([2**64 - 1, 0, 2**53 + 1], pa.uint64()),
        "pandas ids": [3.0, float("nan"), 2.0**40],
        "fractions": [0.5, 1.0, None],
        "text": ["42", "042", ""],
        "category": pa.array(["a", None, "a"]).dictionary_encode(),
        "uuid": pa.array([b"0123456789abcdef", None, b"x" * 16], pa.binary(16)),
        "money": [decimal.Decimal("12.00"), None, decimal.Decimal("-3.00")],
        "day": [datetime.date(2024, 2, 29), None, datetime.date(1969, 1, 1)],
        "time": pa.array([1, 2, None], pa.timestamp("ms", "UTC")),
        "nothing": [None, None, None],
        "always empty": [[], [], []],
        "history": pa.array([["a", None, "7"], None, []], pa.large_list(pa.large_string())),
        "fixed": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2)),
        "nested": [[[1]], [], None],
        "weighted": pa.array(
            [[("a", 0.5), ("b", 2.0)], None, []], pa.map_(pa.string(), pa.float32())
        ),
        "user": [{"id": 1, "place": {"city": "Oslo"}}, None, {"id": None, "place": None}],
        "events": [[{"item": 5}, {"item": None}, None], None, [{"item": 6}]],
    }
)

WAYS_TO_WRITE = [
    *({"compression": codec} for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
    {"data_page_version": "2.0", "use_dictionary": False, "write_page_checksum": True},
    {"store_schema": False, "use_compliant_nested_type": False, "row_group_size": 1},
]


@pytest.mark.parametrize("options", WAYS_TO_WRITE, ids=str)
def test_every_type_however_it_is_written(options, tmp_path):
    pq.write_table(EVERY_TYPE, tmp_path / "all.parquet", **options)
    assert_read_as_pyarrow_reads(tmp_path / "all.parquet", tmp_path)


def test_folders_named_key_equals_value(tmp_path):
    cities = ["New York", "a/b", "a/b", "New"]
    rows = pa.table({"city": cities, "hour": [7, 7, 23, 7], "id": [1, 2, 3, 4]})
    pq.write_to_dataset(rows, tmp_path / "data", partition_cols=["city", "hour"])
    assert_read_as_pyarrow_reads(tmp_path / "data", tmp_path)


def test_a_footer_with_a_private_field_and_no_row_count(tmp_path):
    """As Dremio and some others write them."""
    path = tmp_path / "odd.parquet"
    pq.write_table(pa.table({"x": [5, 6, 7]}), path, use_dictionary=False, write_statistics=False)
    whole = path.read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    encoding_stats, private_list = b"\x1c\x15\x00\x15\x00\x15\x02\x00", b"\x29\x1c\x16\x2c\x00"
    three_rows, no_rows = b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c"
    footer = whole[start:-8]
    assert encoding_stats in footer and three_rows in footer
    footer = footer.replace(encoding_stats, encoding_stats + private_list)
    footer = footer.replace(three_rows, no_rows)
    path.write_bytes(whole[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert pq.ParquetFile(path).read().num_rows == 3
    assert_read_as_pyarrow_reads(path, tmp_path)


def test_a_page_checksum_is_checked(tmp_path):
    rows = pa.table({"x": range(1000), "the label": [1] * 1000})
    pq.write_table(rows, tmp_path / "ids.parquet", compression="none", write_page_checksum=True)
    damaged = bytearray((tmp_path / "ids.parquet").read_bytes())
    damaged[4000] ^= 1
    (tmp_path / "ids.parquet").write_bytes(damaged)
    (tmp_path / "m.toml").write_text(MODEL % '"x"')
    done = run(tmp_path, "xdl-train", "--model", "m.toml")
    assert done.returncode == 1 and "ids.parquet: cannot be read" in done.stderr


def test_outside_programs_read_the_scores_and_the_checkpoint(tmp_path):
    test = ROOT / "datasets/movielens/test.parquet"
    succeed(tmp_path, "xdl-train", "--model", ROOT / "models/din.toml", "--output", "run")
    keep = ["--keep", "liked", "--keep", "user_id"]
    succeed(
        tmp_path, "xdl", "predict", "--checkpoint", "run", "--data", test, "--output", "out", *keep
    )
    label, user, score = (column.to_numpy() for column in pq.read_table(tmp_path / "out").columns)
    mixed = [user == u for u in np.unique(user) if 0 < label[user == u].mean() < 1]
    aucs = [roc_auc_score(label[rows], score[rows]) for rows in mixed]
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["eval"]["click"] == pytest.approx(
        {
            "auc": roc_auc_score(label, score),
            "gauc": np.average(aucs, weights=[rows.sum() for rows in mixed]),
            "logloss": log_loss(label, score.astype(float)),
            "calibration": score.sum(dtype=float) / label.sum(),
        },
        abs=1e-7,
    )

    checkpoint = tmp_path / "run" / summary["checkpoint"]
    users = pq.read_table(checkpoint / "tables/user_id")
    assert sorted(users["id"].to_pylist()) == sorted(set(user))
    assert load_file(next(checkpoint.glob("dense*")))["logit.0.weight"].shape == (200, 112)
    for file in json.loads((checkpoint / "manifest.json").read_text())["files"]:
        assert xxhash.xxh3_64_hexdigest((checkpoint / file["path"]).read_bytes()) == file["xxh3"]


def corpus():
    for folder in filter(None, os.environ.get("XDL_PARQUET_CORPUS", "").split(os.pathsep)):
        yield from (path.absolute() for path in sorted(Path(folder).rglob("*.parquet")))


if any(corpus()):

    @pytest.mark.parametrize("path", corpus(), ids=lambda path: path.name)
    def test_corpus(path, tmp_path):
        assert_read_as_pyarrow_reads(path, tmp_path)
