"""Exported models in onnxruntime, against `predict`."""

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import xxhash
from common import (
    MODELS,
    ROOT,
    clicks,
    matrix,
    next_item_model,
    run,
    sequences,
    small_model,
    succeed,
    train,
)

import xdl
from xdl._torch import export, lookup


def replaced(rows, name, values):
    return rows.set_column(rows.column_names.index(name), name, pa.array(values, rows[name].type))


def with_unseen_ids(rows):
    for field in rows.schema:
        values = rows[field.name].to_pylist()
        if field.type == pa.int64():
            rows = replaced(rows, field.name, [-value - 10**12 for value in values])
        elif field.type in [pa.string(), pa.large_string()]:
            rows = replaced(rows, field.name, ["never seen"] * len(rows))
        elif field.type == pa.list_(pa.int64()):
            rows = replaced(rows, field.name, [[10**12 + id for id in own] for own in values])
    return rows


def with_empty_lists(rows):
    for field in rows.schema:
        if field.type in [pa.list_(pa.int64()), pa.list_(pa.string())]:
            rows = replaced(rows, field.name, [[]] * len(rows))
    return rows


def with_nulls(rows):
    return pa.table([pa.nulls(len(rows), field.type) for field in rows.schema], schema=rows.schema)


def session_of(run, folder):
    run.export_onnx(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx")


def assert_agrees(session, run, rows, feed=None):
    expected = run.predict(rows)
    assert [output.name for output in session.get_outputs()] == expected.column_names
    outputs = session.run(None, feed or xdl.ids(rows, session))
    for scores, column in zip(outputs, expected.columns):
        assert scores.ndim == (1 if pa.types.is_floating(column.type) else 2)
        np.testing.assert_allclose(scores.reshape(len(rows), -1), matrix(column), rtol=0, atol=1e-5)


# One has item features and the other times, which are refused.
@pytest.mark.parametrize("name", [name for name in MODELS if name not in ["sasrec", "hstu"]])
def test_every_shipped_model_agrees_within_1e_5(name, tmp_path):
    trained = train(ROOT / f"models/{name}.toml", tmp_path / "run", {"train.max_steps": 60})
    session = session_of(trained, tmp_path)
    rows = pq.read_table(trained.model["data"]["eval"][0])[:300]
    odd = [with_unseen_ids(rows[:20]), with_empty_lists(rows[:20]), with_nulls(rows[:3])]
    for some in [pa.concat_tables([rows, *odd]), *odd, rows[:1]]:
        assert_agrees(session, trained, some)


def test_raw_columns_are_fed_without_xdl_and_the_export_names_the_rest(tmp_path):
    model = small_model(interest={"type": "augru", "query": ["item_id"], "keys": ["hist_item_id"]})
    model["sparse"]["hist_item_id"]["max_length"] = 5
    model["sparse"]["band"] = {"column": "price", "boundaries": [-0.5, 0.7], "dim": 2}
    model["dense"] = {"price": {"transform": "log1p", "default": 3}, "rank": {"column": "item_id"}}
    model["dense"]["rank"]["scale"] = 0.01
    model["layers"]["logit"]["inputs"] += ["band", "rank"]
    # Evaluation rows with other odds give the run a calibration.
    valid = clicks(4000, seed=1)
    valid = valid.filter((valid["clicked"].to_numpy() == 1) | (np.arange(4000) % 3 == 0))
    trained = train(model, tmp_path / "run", train=clicks(3000), eval=valid)
    assert (
        "scale" in (tmp_path / "run" / trained.summary["checkpoint"] / "manifest.json").read_text()
    )

    words = ["--checkpoint", "run", "--format", "onnx", "--output", "out/model.onnx"]
    told = [
        line.split(maxsplit=1) for line in succeed(tmp_path, "xdl", "export", *words).splitlines()
    ]
    assert [own[0] for own in told if own and own[-1].endswith("xdl.ids()")] == ["city"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.onnx"]
    assert str(ROOT).encode() not in (tmp_path / "out/model.onnx").read_bytes()

    rows = clicks(200, seed=2)
    histories = rows["hist_item_id"].to_pylist()
    feed = {
        "user_id": rows["user_id"].to_numpy(),
        "item_id": rows["item_id"].to_numpy(),
        "price": rows["price"].to_numpy(),
        "city": xdl.ids(rows["city"]),
        # The padding is an id that has a row, and the lists are longer than `max_length`.
        "hist_item_id": np.array([own + [7] * (25 - len(own)) for own in histories]),
        "hist_item_id.lengths": np.array([len(own) for own in histories]),
    }
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    assert {input.name for input in session.get_inputs()} == feed.keys()
    assert_agrees(session, trained, rows, feed)
    assert_agrees(session, trained, rows, xdl.ids(rows, tmp_path / "out/model.onnx"))
    assert session.run(None, xdl.ids(rows[:0], session))[0].shape == (0,)


def test_weights_maps_padding_gaps_and_names_that_clash_agree(tmp_path):
    random = np.random.default_rng(1)
    rows = clicks(1500)
    histories = [[item or None for item in own] for own in rows["hist_item_id"].to_pylist()]
    brands = [[item and item % 5 and f"b{item % 5}" or None for item in own] for own in histories]
    tags = [random.integers(0, 9, random.integers(0, 4)).tolist() for _ in histories]
    rows = replaced(rows, "hist_item_id", histories)
    columns = {
        "hist_brand": [own if at % 9 else [] for at, own in enumerate(brands)],
        "tags": tags,
        "tag_weights": [random.uniform(0, 2, len(own)).tolist() for own in tags],
        "words": pa.array(
            [dict.fromkeys(own, 0.5) for own in tags], pa.map_(pa.int64(), pa.float32())
        ),
        "recent": [[0] * (4 - len(own)) + [tag + 1 for tag in own] for own in tags],
        "narrow": random.choice([0.1, 0.7, 0.9], 1500).astype(np.float32),
        "big": np.array([2**64 - 1, 2**63 - 1, 5], np.uint64)[random.integers(0, 3, 1500)],
    }
    for name, column in columns.items():
        rows = rows.append_column(name, pa.array(column))
    model = small_model(
        states={"type": "transformer", "inputs": ["hist_item_id", "hist_brand"]},
        last={"type": "pool", "inputs": ["states"], "pool": "max"},
    )
    more = {
        "tags": {"pool": "max"},
        "weighted": {"column": "tags", "weight_column": "tag_weights", "pool": "sqrtn"},
        "words": {"pool": "mean"},
        "recent": {"padding": 0, "pool": "mean"},
        "narrow": {"boundaries": [0.7]},
        "big": {},
        "tags_x_city": {"cross": ["weighted", "city"]},
    }
    model["sparse"] |= more | {"hist_brand": {"dim": 4, "pool": "none"}}
    model["layers"]["logit"]["inputs"] = [*model["layers"]["logit"]["inputs"][:5], "last", *more]
    model["tasks"] = {"city": {"input": "logit", "label": "clicked"}}
    trained = train(model, tmp_path / "run", train=rows)
    assert_agrees(session_of(trained, tmp_path), trained, rows[:400])


@pytest.mark.parametrize("kind", ["sasrec", "hstu"])
def test_a_next_item_model_scores_each_rows_own_item(kind, tmp_path):
    model = next_item_model(kind, temperature=0.5)
    trained = train(model, tmp_path / "run", train=sequences(600))
    session = session_of(trained, tmp_path)
    rows = sequences(200, seed=1).select(["item", "hist_item"])
    unseen = replaced(rows[:20], "hist_item", [[10**12, 5, 10**12 + at] for at in range(20)])
    odd = [unseen, replaced(rows[:2], "item", [-1, -2]), with_empty_lists(rows[:20])]
    for some in [pa.concat_tables([rows, *odd]), *odd, with_nulls(rows[:3]), rows[:1]]:
        assert_agrees(session, trained, some)


@pytest.mark.parametrize(
    "options, key",
    [({"has_genres": True}, "tasks.next.item_features"), ({"has_times": True}, "dense.hist_time")],
)
def test_item_features_and_times_are_refused(options, key, tmp_path):
    train(next_item_model("hstu", **options), tmp_path / "run", train=sequences(100))
    words = ["export", "--checkpoint", "run", "--format", "onnx", "--output", "model.onnx"]
    done = run(tmp_path, "xdl", *words)
    assert done.returncode == 2
    assert f"error: {key}: an ONNX model" in done.stderr and "help:" in done.stderr
    assert not (tmp_path / "model.onnx").exists()


def test_large_tables_go_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_INLINE_BYTES", 1000)
    trained = train(small_model(), tmp_path / "run", train=clicks(1000))
    session = session_of(trained, tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_size > 200 * 8 * 4
    assert_agrees(session, trained, clicks(50, seed=1))


@pytest.mark.parametrize("count", [0, 1, 2, 31, 32, 33, 1024, 1025, 40_000])
def test_the_lookup_finds_what_a_dictionary_does(count):
    random = np.random.default_rng(count)
    limits = np.iinfo(np.int64)
    ids = np.unique(random.integers(-(2**62), 2**62, count))
    rows = {id: place + 1.0 for place, id in enumerate(ids.tolist())}
    table = lookup.Table(ids, np.array(list(rows.values()), np.float32), 1)
    asked = np.concatenate([ids, ids + 1, ids - 1, [limits.min, limits.max, 0]])
    found = table(torch.from_numpy(asked))[:, 0].tolist()
    assert found == [rows.get(id, 0.0) for id in asked.tolist()]


def test_ids_are_the_stored_hashes():
    drama = np.uint64(xxhash.xxh3_64_intdigest(b"Drama")).view(np.int64)
    assert xdl.ids(["Drama", "42", None, ""]).tolist() == [drama, 42, xdl.NO_ID, xdl.NO_ID]
    assert xdl.ids(np.array([["Drama"], ["7"]])).tolist() == [[drama], [7]]
    assert xdl.ids("Drama") == drama
    assert xdl.ids([3.0, np.nan]).tolist() == [3, xdl.NO_ID]


def test_flags_that_onnx_cannot_follow_are_refused(tmp_path):
    words = ["export", "--checkpoint", "run", "--format", "onnx", "--output", "model.onnx"]
    done = run(tmp_path, "xdl", *words, "--precision", "int8")
    assert (done.returncode, "--precision" in done.stderr) == (2, True)
