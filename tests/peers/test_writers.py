"""What other programs write: UUIDs, padded folders, old timestamps, and table formats."""

import datetime
import json
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import ROOT, run, succeed
from pyiceberg.catalog.sql import SqlCatalog

MODEL = """
[data]
train = "data"
[sparse]
x = {}
[layers]
logit = { type = "mlp", inputs = ["x"], units = [4], output_units = 1 }
[tasks.click]
"""
TRAIN = ["xdl-train", "--model", "model.toml", "--output", "run"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL)
    return tmp_path


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def predict(folder, data, *flags):
    words = ["--checkpoint", "run", "--data", data, "--output", "out.parquet", *flags]
    succeed(folder, "xdl", "predict", *words)
    return pq.read_table(folder / "out.parquet")


def scores(folder, values):
    write(folder / "asked.parquet", {"x": values})
    return predict(folder, "asked.parquet")["click"].to_pylist()


def trained_ids(folder):
    last = max((folder / "run/checkpoints").iterdir())
    return sorted(pq.read_table(last / "tables/x")["id"].to_pylist())


@pytest.mark.parametrize("trained_as", ["uuid", "uuid without hint", "list", "text"])
def test_a_uuid_is_the_same_id_as_its_text(folder, trained_as):
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "abc"]
    typed, text = pa.array([own.bytes for own in ids], pa.uuid()), [str(own) for own in ids]
    lists = pa.ListArray.from_arrays([0, 1, 2, 3], typed)
    x = {"text": text, "list": lists}.get(trained_as, typed)
    write(folder / "data/a", {"x": x, "label": [0, 1, 1]}, store_schema="hint" not in trained_as)
    succeed(folder, *TRAIN)
    wanted = scores(folder, text)
    assert len({*wanted, *scores(folder, ["unseen"])}) == 4
    assert scores(folder, typed) == wanted
    assert predict(folder, "asked.parquet", "--keep", "x")["x"].to_pylist() == ids
    if trained_as != "text":
        assert scores(folder, [own.upper() for own in text]) == wanted
        assert scores(folder, [own.bytes for own in ids]) == wanted


def test_features_that_share_a_table_spell_a_uuid_one_way(folder):
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, name).bytes for name in "abc"]
    history = pa.array([ids] * 3, pa.list_(pa.binary(16)))
    write(folder / "data/a", {"x": pa.array(ids, pa.uuid()), "seen": history, "label": [0, 1, 1]})
    shared = ['--set=sparse.seen={share="x"}', '--set=layers.logit.inputs=["x","seen"]']
    succeed(folder, *TRAIN, *shared)
    assert len(trained_ids(folder)) == 3


def test_a_padded_folder_gives_the_number_that_pyarrow_reads(folder):
    for hour in ["00", "07", "12"]:
        write(folder / f"data/x={hour}/a.parquet", {"label": [0, 1]})
    succeed(folder, *TRAIN)
    theirs = pq.read_table(folder / "data")["x"].to_pylist()
    assert trained_ids(folder) == sorted(set(theirs)) == [0, 7, 12]
    ours = predict(folder, "data", "--keep", "x")
    assert ours["x"].to_pylist() == theirs
    assert scores(folder, [0, 7, 12]) == ours["click"].to_pylist()[::2]
    assert scores(folder, ["00", "07", "12"]) == ours["click"].to_pylist()[::2]


def test_a_padded_folder_gives_its_text_to_a_model_that_was_trained_on_text(folder):
    write(folder / "data/a.parquet", {"x": ["007", "7"], "label": [0, 1]})
    succeed(folder, *TRAIN)
    write(folder / "parts/x=007/a.parquet", {"label": [0]})
    padded, plain = scores(folder, ["007", "7"])
    assert predict(folder, "parts")["click"].to_pylist() == [padded] != [plain]


def test_int96_times_reach_the_year_9999_and_mix_with_other_times(folder):
    times = [datetime.datetime(year, 12, 31, tzinfo=datetime.UTC) for year in (2020, 9999)]
    rows = {"x": [1, 2], "label": [0, 1], "user": [1, 1]}
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    write(folder / "data/a.parquet", rows | {"time": pa.array(times, pa.timestamp("us"))}, **old)
    zoned = pa.array(times, pa.timestamp("ms", "Europe/Paris"))
    write(folder / "data/b.parquet", rows | {"time": zoned})
    succeed(folder, *TRAIN)
    assert predict(folder, "data", "--keep", "time")["time"].to_pylist() == times * 2
    for data in ["data", "data/b.parquet"]:
        by = ["--checkpoint", "run", "--data", data, "--by", "time", "--json"]
        slices = json.loads(succeed(folder, "xdl", "eval", *by))["slices"]
        assert [own["value"][:10] for own in slices] == ["2020-12-31", "9999-12-31"]
    write(folder / "asked.parquet", rows | {"x": [3, 4], "time": zoned})
    columns = ["--by", "user", "--columns", "x", "--time", "time"]
    succeed(folder, "xdl", "sequences", "data", *columns, "--output", "sequences")
    assert "[tasks" in succeed(
        folder, "xdl", "init", "data", "--label", "label", "--keep", "x", "--eval", "asked.parquet"
    )


def test_row_groups_may_have_more_categories_together_than_their_keys_can_count(folder):
    (folder / "data").mkdir()
    parts = [np.arange(first, first + 100).astype(str) for first in (0, 100, 200)]
    frames = [pd.DataFrame({"x": pd.Categorical(part), "label": 1}) for part in parts]
    tables = [pa.Table.from_pandas(frame) for frame in frames]
    with pq.ParquetWriter(folder / "data/a.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    succeed(folder, *TRAIN)
    assert trained_ids(folder) == list(range(300))


def test_an_int128_column_is_in_the_way_only_if_it_is_read(folder):
    (folder / "data").mkdir()
    wide = pl.Series([1, 2], dtype=pl.Int128)
    pl.DataFrame({"x": [5, 6], "wide": wide, "label": [0, 1]}).write_parquet(folder / "data/a")
    assert "Int128" in run(folder, *TRAIN, "--set", "sparse.x.column=wide").stderr
    succeed(folder, *TRAIN)
    assert trained_ids(folder) == [5, 6]


@pytest.mark.parametrize("column", ["a.b", "m.key"])
def test_a_path_names_only_a_field_that_lies_right_there(folder, column):
    pairs = pa.array([[(1, 1.0)]], pa.map_(pa.int64(), pa.float64()))
    write(folder / "data/a.parquet", {"a": [{"x": {"b": 1}}], "m": pairs, "label": [1]})
    done = run(folder, *TRAIN, "--set", f"sparse.x.column={column}")
    assert done.returncode == 2 and f'column "{column}" is not in' in done.stderr


def test_an_iceberg_table_is_refused_and_both_ways_on_give_its_current_rows(folder):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/lake.db", warehouse=f"file://{folder}")
    catalog.create_namespace("ads")
    rows = pa.table({"x": range(20), "label": [0, 1] * 10})
    table = catalog.create_table("ads.clicks", rows.schema)
    table.append(rows[:10])
    table.append(rows[10:])
    table.delete("x < 5")
    refused = run(folder, *TRAIN, "--set", f"data.train={table.location()[7:]}/data")
    assert refused.returncode == 1 and "Iceberg" in refused.stderr

    command = [sys.executable, str(ROOT / "examples/iceberg_reader.py"), table.metadata_location]
    reading = ["--set", f"data.train={{command={json.dumps(command)}}}", "--workers", "2"]
    succeed(folder, *TRAIN, *reading, "--set", "data.batch_size=3", "--set", "train.max_steps=2")
    succeed(folder, *TRAIN, *reading, "--set", "data.batch_size=3", "--set", "train.epochs=1")
    assert trained_ids(folder) == list(range(5, 20))
    assert json.loads((folder / "run/summary.json").read_text())["samples"] == 15
    assert copied(folder, table.metadata_location) == list(range(5, 20))


def copied(folder, table):
    succeed(folder, sys.executable, ROOT / "examples/table_to_parquet.py", table, "copy.parquet")
    return sorted(pq.read_table(folder / "copy.parquet")["x"].to_pylist())


def test_a_hudi_table_is_refused_and_the_way_on_gives_its_current_rows(folder):
    (folder / "data/.hoodie").mkdir(parents=True)
    properties = {
        "table.name": "clicks",
        "table.type": "COPY_ON_WRITE",
        "table.version": "6",
        "timeline.layout.version": "1",
        "datasource.write.drop.partition.columns": "false",
    }
    lines = [f"hoodie.{key}={value}\n" for key, value in properties.items()]
    (folder / "data/.hoodie/hoodie.properties").write_text("".join(lines))
    # The second commit writes the one file group again, without its first row.
    for time, x in [("20260101000000000", [1, 2, 3]), ("20260102000000000", [2, 3])]:
        name = f"{uuid.UUID(int=1)}-0_0-0-0_{time}.parquet"
        own = ["commit_time", "commit_seqno", "record_key", "partition_path", "file_name"]
        meta = {f"_hoodie_{column}": [time] * len(x) for column in own}
        write(folder / "data" / name, meta | {"x": x, "label": [1] * len(x)})
        stats = {"partitionToWriteStats": {"": [{"path": name}]}}
        (folder / f"data/.hoodie/{time}.commit").write_text(json.dumps(stats))
    assert "Hudi" in run(folder, *TRAIN).stderr
    assert copied(folder, str(folder / "data")) == [2, 3]
