"""Whatever `xdl init` writes, trains: on columns of many types, shapes and names."""

import datetime
import decimal
import json
import os
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed

ARCHS = ["deepctr", "deepfm", "dcn-v2", "dlrm", "din"]
SEEDS = int(os.environ.get("XDL_INIT_SEEDS", "10"))
NAMES = [
    *["", " ", "a b", "a.b", "é", "日本", 'q"\\', "x\ny", "\x7f", "*", "C{1..3}", "#", "n" * 300],
    *["logit", "deep", "click", "score", "price", "user_id", "ts", "tags", "tags_weight", "1"],
    *["I1", "I2", "I3", "I4", "count", "hist_price", "hist_user_id", "Label", "index", "a_b"],
]
EXTREMES = [np.inf, -np.inf, np.nan, 1e300, 3e38, 1e25, -1e19, 1e-300, 2.0**53, 0.5]


def scalars(random, count):
    """`count` values of one random type."""
    small = random.integers(0, random.choice([1, 2, 3, 50, 100]), count)
    real = random.normal(size=count)
    day = datetime.datetime(2024, 1, 1)
    extreme = real.copy() if random.random() < 0.5 else small.astype(float)
    extreme[random.random(count) < random.choice([0.02, 1])] = random.choice(EXTREMES)
    makers = [
        lambda: pa.array(small, random.choice(["int8", "uint16", "int32", "int64"])),
        lambda: pa.array(random.integers(-(2**63), 2**63 - 1, 100)[small]),
        lambda: pa.array(small.astype(np.uint64) + np.uint64(2**64 - 200)),
        lambda: pa.array(small > 0),
        lambda: pa.array(real.astype(random.choice(["float16", "float32", "float64"]))),
        lambda: pa.array(real * 10.0 ** random.integers(-45, 45)),
        lambda: pa.array(small + 10.0 ** random.integers(0, 30)),
        lambda: pa.array(small.astype(np.float32)),
        lambda: pa.array(extreme),
        lambda: pa.array([str(own) for own in extreme]),
        lambda: pa.array([decimal.Decimal(int(own)) / 4 for own in small], pa.decimal128(9, 2)),
        lambda: pa.array([f"v{own}" for own in small], random.choice(["string", "large_string"])),
        lambda: pa.array([f"v{own}" for own in small]).dictionary_encode(),
        lambda: pa.array([f"${own * 37:,}" if own else "-" for own in small]),
        lambda: pa.array([["none", "NA", "", "[x]", "7"][own % 5] for own in small]),
        lambda: pa.array([bytes([255, own]) for own in small]),
        lambda: pa.array([bytes([own] * 16) for own in small], pa.binary(16)),
        lambda: pa.array([day + datetime.timedelta(int(own)) for own in small]),
        lambda: pa.array([day.date() + datetime.timedelta(int(own)) for own in small]),
        lambda: pa.array([datetime.timedelta(int(own)) for own in small]),
        lambda: pa.array([datetime.time(own % 24) for own in small]),
        lambda: pa.nulls(count),
    ]
    values = makers[random.integers(len(makers))]()
    is_null = random.random(count) < random.choice([0, 0, 0.1, 0.9])
    return values.take(pa.array(np.arange(count), mask=is_null))


def column(random, rows):
    lengths = random.integers(0, 6, rows) if random.random() < 0.6 else np.full(rows, 3)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    items = scalars(random, offsets[-1])
    lists = pa.ListArray.from_arrays(offsets, items)
    shapes = [
        *[lambda: scalars(random, rows)] * 7,
        lambda: lists,
        lambda: pa.LargeListArray.from_arrays(offsets.astype(np.int64), items),
        lambda: pa.array([str(row) for row in lists.to_pylist()]),
        lambda: pa.array(["|".join(map(str, row)) for row in lists.to_pylist()]),
        lambda: pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), lists),
        lambda: pa.MapArray.from_arrays(offsets, pa.array(np.arange(len(items)) % 7), items),
        lambda: pa.StructArray.from_arrays([scalars(random, rows), lists], ["b", "c"]),
        lambda: pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([items], ["b"])),
    ]
    return shapes[random.integers(len(shapes))]()


def learnable(random, rows):
    """Columns that every architecture can be made of."""
    return {
        "item": random.integers(0, 30, rows),
        "shop": [f"s{own}" for own in random.integers(0, 4, rows)],
        "hist_item": [list(range(row % 7, row % 7 + row % 4)) for row in range(rows)],
        "label": random.permutation(rows) % 2,
    }


def init_and_train(folder, arch, *flags):
    text = succeed(folder, "xdl", "init", "data", "--label=label", f"--arch={arch}", "--keep=item")
    (folder / "model.toml").write_text(text)
    done = run(folder, "xdl-train", "--model=model.toml", f"--output={arch}", *flags)
    assert done.returncode == 0, done.stderr + text
    metrics = json.loads((folder / arch / "summary.json").read_text())["eval"]["click"]
    assert 0 < metrics["logloss"] < 10, text
    return tomllib.loads(text)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_columns_train(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = random.choice([40, 150, 400])
    names = random.choice(NAMES, 24, replace=False)
    table = pa.table({str(name): column(random, rows) for name in names} | learnable(random, rows))
    (tmp_path / "data").mkdir()
    pq.write_table(table[: rows // 2], tmp_path / "data/a.parquet")
    pq.write_table(table[rows // 2 :].drop(names[0]), tmp_path / "data/b.parquet")
    init_and_train(tmp_path, ARCHS[seed % len(ARCHS)], "--set=train.epochs=1")


def test_files_that_differ_in_their_types_train(tmp_path):
    random = np.random.default_rng(1)
    (tmp_path / "data").mkdir()
    kinds = [(pa.list_, pa.int64()), (pa.list_view, pa.int32())]
    for name, (list_of, integer) in enumerate(kinds):
        rows = {
            "tags": pa.array([[row % 3] for row in range(50)], list_of(integer)),
            "counts": pa.array([[(row % 3, 1)] for row in range(50)], pa.map_(integer, integer)),
            "info": pa.array([{"b": row % 3} for row in range(50)], pa.struct({"b": integer})),
        }
        pq.write_table(pa.table(rows | learnable(random, 50)), tmp_path / f"data/{name}.parquet")
    model = init_and_train(tmp_path, "deepctr", "--set=train.epochs=1")
    assert {"tags", "counts"} <= set(model["sparse"])


def test_rows_too_few_to_hold_out_train(tmp_path):
    pq.write_table(pa.table({"tags": [[1], [2], [2], [1]], "y": [0, 1, 0, 1]}), tmp_path / "a.pq")
    (tmp_path / "model.toml").write_text(succeed(tmp_path, "xdl", "init", "a.pq", "--label=y"))
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")


def test_a_label_that_holds_nothing_or_is_in_some_files_only_is_refused(tmp_path):
    pq.write_table(pa.table({"empty": [[], []], "y": [0, 1]}), tmp_path / "a.pq")
    pq.write_table(pa.table({"empty": [[], []]}), tmp_path / "b.pq")
    for label, says in [("empty", "holds lists"), ("y", "some of the files have no column")]:
        done = run(tmp_path, "xdl", "init", "a.pq", "b.pq", f"--label={label}")
        assert done.returncode == 1 and says in done.stderr


def test_a_row_outside_the_sample_trains(tmp_path):
    random, rows = np.random.default_rng(1), 140_000
    # The sample's first stretch ends at row 8,192, and its second begins at 8,750.
    odd = 8500
    usual = {
        "infinite": (random.random(rows).tolist(), np.inf),
        "huge": (random.random(rows).tolist(), 1e200),
        "shop_id": (random.integers(0, 9, rows).astype(float).tolist(), 0.5),
        "price": ([f"${row % 97}" for row in range(rows)], "Total"),
        "vector": (random.random((rows, 2)).tolist(), [0.5]),
        "tags": ([[row % 5] * (row % 3) for row in range(rows)], [1, 2]),
        "tags_weight": ([[0.5] * (row % 3) for row in range(rows)], [0.5]),
        "words": ([f"[{row % 7}]" for row in range(rows)], "[1 ... 9]"),
    }
    columns = {name: [*own[:odd], other, *own[odd + 1 :]] for name, (own, other) in usual.items()}
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table(columns | learnable(random, rows)), tmp_path / "data/a.parquet")
    init_and_train(tmp_path, "deepctr", "--set=train.max_steps=12", "--set=data.shuffle=false")
