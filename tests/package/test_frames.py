"""Frames of every library, against the same rows in Parquet."""

import copy
import pickle
import tomllib

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from common import CARGO_BIN, assert_same_weights, clicks, run, small_model, succeed, train
from pyiceberg.catalog.sql import SqlCatalog
from sklearn.metrics import log_loss, roc_auc_score

import xdl

ROWS = clicks(3000)
IN_ORDER = {"data.shuffle": False}


def iceberg_scan(rows, folder):
    catalog = SqlCatalog("own", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("logs")
    table = catalog.create_table("logs.clicks", rows.schema)
    table.append(rows)
    return table.scan()


def in_chunks(rows, size):
    return pa.Table.from_batches(rows.to_batches(size))


FRAMES = {
    "pyarrow": lambda rows, _: rows,
    "chunks": lambda rows, _: in_chunks(rows, 7),
    "a slice": lambda rows, _: pa.concat_tables([rows[:5], rows]).combine_chunks()[5:],
    "a reader": lambda rows, _: rows.to_reader(100),
    "a dataset": lambda rows, _: ds.dataset(rows),
    "columns": lambda rows, _: rows.to_pydict(),
    "records": lambda rows, _: rows.to_pylist(),
    "two frames": lambda rows, _: [rows[:1000], rows[1000:]],
    "pandas": lambda rows, _: rows.to_pandas(),
    "pandas categories": lambda rows, _: rows.to_pandas().astype({"city": "category"}),
    "pandas with an index": lambda rows, _: rows.to_pandas().set_index("user_id"),
    "polars": lambda rows, _: pl.from_arrow(rows),
    "polars categories": lambda rows, _: pl.from_arrow(rows).cast({"city": pl.Categorical}),
    "lazy polars": lambda rows, _: pl.from_arrow(rows).lazy(),
    "duckdb": lambda rows, _: duckdb.connect().from_arrow(rows).filter("item_id >= 0"),
    "pyiceberg": iceberg_scan,
}


@pytest.fixture(scope="module")
def from_parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    pq.write_table(ROWS, folder / "rows.parquet")
    trained = train(small_model(), folder / "run", IN_ORDER, train=folder / "rows.parquet")
    return trained, trained.predict(folder / "rows.parquet")


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_trains_and_scores_as_parquet_does(kind, from_parquet, tmp_path):
    expected, scores = from_parquet
    frames = []
    for use in ["train", "predict"]:
        (tmp_path / use).mkdir()
        frames.append(FRAMES[kind](ROWS, tmp_path / use))
    assert_same_weights(train(small_model(), tmp_path / "run", IN_ORDER, train=frames[0]), expected)
    assert expected.predict(frames[1]).equals(scores)


def test_init_joins_a_frame(tmp_path):
    items = pd.DataFrame({"id": range(100), "shelf": [f"s{item % 7}" for item in range(100)]})
    for join in {"items": items}, {"catalog:item_id=id": items}:
        model = xdl.init(ROWS, label="clicked", join=join)
        [lookup] = model["lookups"].values()
        assert (lookup["key"], lookup["on"]) == ("id", "item_id") and "shelf" in model["sparse"]
    assert len(xdl.train(model, output=tmp_path / "run").table("shelf")) == 7


def test_the_snippet_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    train, valid, test = (clicks(8000, seed).to_pandas() for seed in range(3))

    model = xdl.init(train, label="clicked")
    run = xdl.train(model, train=train, eval=valid, output="runs/a", set={"train.epochs": 2})
    scores = run.predict(test)["click"].to_numpy()
    metrics = run.evaluate(test)["click"]
    table = run.table("item_id")

    assert tomllib.loads(str(model)) == model
    assert (run.summary["status"], run.summary["samples"]) == ("finished", 16000)
    assert metrics["auc"] == pytest.approx(roc_auc_score(test["clicked"], scores), abs=1e-6)
    assert metrics["logloss"] == pytest.approx(log_loss(test["clicked"], scores), abs=1e-5)
    assert metrics["auc"] > 0.75
    assert table["id"].to_pylist() == list(range(100))
    assert xdl.load("runs/a").predict(test).equals(run.predict(test))
    assert pickle.loads(pickle.dumps(run)).summary == run.summary
    assert not list(scratch.iterdir())
    assert all("checkpoints" in file.parts for file in tmp_path.rglob("*.parquet"))


def test_a_tables_rows_are_those_that_score(tmp_path):
    model = small_model(town={"type": "concat", "inputs": ["city"]})
    trained = train(model, tmp_path, train=ROWS)
    table = trained.table("city").to_pydict()
    rows = dict(zip(table["id"], table["embedding"]))
    cities = [f"city {number}" for number in range(8)]
    values = trained.predict({"city": cities}, layer="town")["town"].to_pylist()
    assert values == [rows[id] for id in xdl.ids(cities)]
    assert trained.table("hist_item_id").equals(trained.table("item_id"))
    with pytest.raises(xdl.UsageError, match="did you mean `city`"):
        trained.table("citty")


def test_a_large_frame_is_shuffled_alike_in_any_chunks_and_known_again(tmp_path):
    """It has three row groups, and a dictionary too large to be read as one."""
    rows = pa.concat_tables([clicks(30_000, seed) for seed in range(5)]).combine_chunks()
    names = pa.array([f"user {at % 9000}" for at in range(len(rows))]).dictionary_encode()
    rows = rows.set_column(0, "user_id", names)
    settings = {"data.batch_size": 4096, "data.holdout": 0.1}
    whole = train(small_model(), tmp_path / "whole", settings | {"train.epochs": 2}, train=rows)
    assert (whole.summary["samples"], len(whole.table("user_id"))) == (270_000, 9000)

    train(small_model(), tmp_path / "run", settings, train=in_chunks(rows, 999))
    again = pl.from_arrow(rows)
    resumed = train(small_model(), tmp_path / "run", settings | {"train.epochs": 2}, train=again)
    assert_same_weights(whole, resumed)


@pytest.mark.parametrize("column", ROWS.column_names)
def test_one_changed_value_keeps_a_run_from_resuming(column, tmp_path):
    train(small_model(), tmp_path, train=ROWS)
    values = ROWS[column].to_pylist()
    other = next(value for value in values if value != values[1500])
    values[1500] = other
    place = ROWS.column_names.index(column)
    changed = ROWS.set_column(place, column, pa.array(values, ROWS[column].type))
    with pytest.raises(xdl.UsageError, match="began with frame://train-.* which differs"):
        train(small_model(), tmp_path, {"train.epochs": 2}, train=changed)


def test_a_model_is_a_mapping_that_holds_its_frame_and_prints_as_toml(tmp_path):
    model = xdl.init(ROWS.to_reader(), label="clicked")
    assert "#" in str(model)
    edited = copy.deepcopy(model)
    edited["train"]["epochs"] = np.int64(1)
    del model
    assert tomllib.loads(str(edited))["train"]["epochs"] == 1
    assert train(edited, tmp_path / "run").summary["samples"] == 2700

    edited.save(tmp_path / "model.toml")
    done = run(tmp_path, "xdl-train", "--model", "model.toml", bin=CARGO_BIN)
    assert "was a data frame, and is not in this process" in done.stderr


def test_sequences_goes_on_from_its_latest_state(tmp_path):
    log = ROWS.select(["user_id", "item_id"]).append_column("at", pa.array(range(3000)))
    options = {"by": "user_id", "time": "at", "columns": "item_id", "counts": True}
    assert xdl.sequences(log[:2000], **options, output=tmp_path / "data").keys() == {"train"}
    day = xdl.sequences(log[2000:], update=tmp_path / "data")["train"]
    assert day.equals(xdl.sequences(log, **options)["train"][2000:])


def test_init_convert_and_sequences_give_what_the_commands_do(tmp_path):
    log = ROWS.select(["user_id", "item_id", "city"]).append_column("at", pa.array(range(3000)))
    log.to_pandas().to_csv(tmp_path / "log.csv", sep=";", index=False)
    succeed(tmp_path, "xdl", "convert", "log.csv", "--output", "log.parquet", "--text", "user_id")
    converted = xdl.convert(tmp_path / "log.csv", separator=";", text=["user_id"])
    assert converted.equals(pq.read_table(tmp_path / "log.parquet"))

    flags = "--by user_id --time at --columns item_id --negatives 2 --test-from 2500".split()
    succeed(tmp_path, "xdl", "sequences", "log.parquet", "--output", "data", *flags)
    options = {"by": "user_id", "time": "at", "columns": ["item_id"], "negatives": 2}
    sets = xdl.sequences(converted, **options, test_from=2500)
    assert sets.keys() == {"train", "test"}
    for name, rows in sets.items():
        assert rows.equals(pq.read_table(tmp_path / f"data/{name}.parquet"))

    printed = tomllib.loads(
        succeed(tmp_path, "xdl", "init", "data/train.parquet", "--label", "label")
    )
    of_file = xdl.init(tmp_path / "data/train.parquet", label="label", join=None)
    of_file["data"]["train"] = printed["data"]["train"]
    assert of_file == printed
    # A frame has no latest state beside it.
    assert printed.pop("lookups").keys() == {"latest_users"}
    model = xdl.init(sets["train"], label="label")
    model["data"]["train"] = printed["data"]["train"]
    assert model == printed


@pytest.mark.parametrize(
    "data, words",
    [
        (ROWS.drop_columns("city"), 'sparse.city: .*column "city"'),
        (ROWS[:0], "hold no rows"),
        (ROWS.to_pandas().assign(price="high"), 'column "price" of frame://train-.*, row 0'),
        (pd.DataFrame({"city": ["a", 1]}), "has no form in Arrow.* column city"),
        (np.zeros((3, 3)), "`train` is a ndarray, which is no data"),
        (pa.chunked_array([[1, 2]]), "`train` is no table"),
        (pa.table({}), "no columns"),
        ("nowhere.parquet", "no such file"),
    ],
)
def test_bad_data_is_an_exception_in_the_command_lines_words(data, words, tmp_path):
    with pytest.raises(xdl.Error, match=words):
        train(small_model(), tmp_path / "run", train=data)
    assert not (tmp_path / "run").exists()


def test_a_stream_that_fails_halfway_trains_nothing(tmp_path):
    def batches():
        yield from ROWS.to_batches()
        raise OSError("the warehouse has gone away")

    with pytest.raises(xdl.Error, match="the warehouse has gone away"):
        train(
            small_model(), tmp_path, train=pa.RecordBatchReader.from_batches(ROWS.schema, batches())
        )


def test_the_rows_of_a_training_frame_are_not_evaluated_on(tmp_path):
    with pytest.raises(xdl.Error, match="data.eval"):
        train(small_model(), tmp_path, train=ROWS, eval=ROWS.to_pandas())


def test_no_rows_give_no_scores(from_parquet):
    assert from_parquet[0].predict(ROWS[:0]).to_pydict() == {"clicked": []}


def test_a_frame_that_is_edited_in_place_is_not_taken_for_what_it_was(tmp_path):
    rows = clicks(3000, seed=9)
    labels = rows["clicked"].to_numpy().astype(np.int64)
    columns = {"user_id": rows["user_id"], "price": rows["price"], "clicked": labels}
    unedited = columns | {"clicked": labels.copy()}
    model = xdl.init(columns, label="clicked")
    expected = train(model, tmp_path / "before")

    labels[:] = 1 - labels
    with pytest.raises(xdl.Error, match="has been edited since"):
        train(model, tmp_path / "held")
    assert_same_weights(train(model, tmp_path / "copy", train=unedited), expected)


def test_polars_nulls_are_read_and_what_would_be_misread_is_refused(tmp_path):
    trained = train(small_model(), tmp_path, train=ROWS)
    row = {"user_id": [1], "item_id": [2], "city": ["a"], "price": [1.0], "hist_item_id": [[]]}
    assert trained.predict(pl.DataFrame(row).with_columns(unread=None)) == trained.predict(row)

    objects = pl.DataFrame(row).with_columns(pl.Series("user_id", [1], dtype=pl.Object))
    series = {"user_id": pd.Series([1, 2]), "item_id": pd.Series([1, 2])[::-1]}
    for data, words in [
        (objects, "'user_id' holds objects"),
        (series, "have different indexes"),
        (row | {"city": "a"}, "'city' is one value"),
    ]:
        with pytest.raises(xdl.UsageError, match=words):
            trained.predict(data)
