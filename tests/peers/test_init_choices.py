"""What `xdl init` chooses, on data whose truth is known."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from programs import succeed
from sklearn.metrics import roc_auc_score


def init(folder, *flags):
    text = succeed(folder, "xdl", "init", *flags, "--label=label")
    (folder / "model.toml").write_text(text)
    return tomllib.loads(text)


def train(folder):
    succeed(folder, "xdl-train", "--model=model.toml", "--output=run")
    return json.loads((folder / "run/summary.json").read_text())


def predict(folder, rows):
    rows.to_parquet(folder / "asked.parquet")
    flags = "--checkpoint=run", "--data=asked.parquet", "--output=scores.parquet"
    succeed(folder, "xdl", "predict", *flags)
    return pq.read_table(folder / "scores.parquet")["click"].to_numpy()


def write_parts(folder, rows, **parts):
    (folder / "data").mkdir(exist_ok=True)
    for name, part in parts.items():
        rows[part].to_parquet(folder / f"data/{name}.parquet", index=False)


def tastes(count, pair_deviation):
    """Rows, and their true probabilities. Only `user_id` and `genre` act together."""
    rng = np.random.default_rng(0)
    sizes = {"user_id": 120, "genre": 12, "city": 30, "device": 4}
    rows = pd.DataFrame({name: rng.integers(0, size, count) for name, size in sizes.items()})
    logit = sum(rng.normal(0, 0.4, size)[rows[name]] for name, size in sizes.items())
    logit += rng.normal(0, pair_deviation, (120, 12))[rows["user_id"], rows["genre"]]
    chance = 1 / (1 + np.exp(-logit))
    return rows.assign(label=rng.random(count) < chance), chance


def crosses(model):
    return {tuple(entry["cross"]) for entry in model["sparse"].values() if "cross" in entry}


def test_it_finds_the_cross_that_matters_and_nears_the_truth(tmp_path):
    rows, chance = tastes(50_000, 1.2)
    test = slice(35_000, None)
    write_parts(tmp_path, rows, train=slice(30_000), valid=slice(30_000, 35_000), test=test)
    model = init(tmp_path, "data")
    assert crosses(model) == {("user_id", "genre")} and model["tables"]["l2"] > 0
    metrics = train(tmp_path)["test"]["click"]
    # Twenty rows of each pair leave 0.025 unknown; without the cross it is 0.15.
    assert metrics["auc"] > roc_auc_score(rows["label"][test], chance[test]) - 0.035
    assert abs(metrics["calibration"] - 1) < 0.03
    assert "importance" in (tmp_path / "run/report.html").read_text().lower()
    ranked = json.loads((tmp_path / "run/importance.json").read_text())["importance"]
    assert {entry["name"] for entry in ranked[:2]} == {"user_id", "genre"}


def test_it_proposes_no_cross_where_none_helps(tmp_path):
    tastes(30_000, 0)[0].to_parquet(tmp_path / "rows.parquet")
    model = init(tmp_path, "rows.parquet")
    assert crosses(model) == set() and model["sparse"]["wide"]["dim"] == 1


@pytest.mark.parametrize("has_valid", [False, True])
def test_the_test_rows_change_neither_the_model_file_nor_the_scores(tmp_path, has_valid):
    rows, _ = tastes(6000, 1.2)
    parts = {"train": slice(4000)} | ({"valid": slice(4000, 5000)} if has_valid else {})
    write_parts(tmp_path, rows, test=slice(5000, None), **parts)
    model = init(tmp_path, "data")
    assert model["data"]["test"].endswith("test.parquet")
    assert model["data"].get("eval", "").endswith("valid.parquet") == has_valid
    assert ("holdout" in model["data"]) != has_valid
    auc, scores = train(tmp_path)["test"]["click"]["auc"], predict(tmp_path, rows)

    (tmp_path / "run").rename(tmp_path / "first")
    write_parts(tmp_path, rows.assign(label=~rows["label"]), test=slice(5000, None))
    assert init(tmp_path, "data") == model
    assert train(tmp_path)["test"]["click"]["auc"] == pytest.approx(1 - auc)
    assert np.array_equal(predict(tmp_path, rows), scores)

    write_parts(tmp_path, rows.drop(columns="label"), test=slice(5000, None))
    assert "test" not in init(tmp_path, "data")["data"]


def test_amounts_stay_numbers_although_their_exact_values_say_most(tmp_path):
    rng, count = np.random.default_rng(1), 30_000
    sums = np.r_[0, np.sort(rng.choice(np.arange(100, 20_000, 50), 60, replace=False))]
    which = np.where(rng.random(count) < 0.6, 0, rng.integers(1, len(sums), count))
    code = rng.integers(0, 40, count)
    logit = -2 + sums[which] / 8000 + np.r_[0, rng.normal(0, 1.5, 60)][which]
    logit += rng.normal(0, 0.7, 40)[code]
    label = rng.random(count) < 1 / (1 + np.exp(-logit))
    rows = pd.DataFrame({"a": sums[which], "b": code, "label": label})
    rows[:20_000].to_parquet(tmp_path / "rows.parquet")
    model = init(tmp_path, "rows.parquet")
    assert "a" in model["dense"] and "a" not in model["sparse"] and "b" in model["sparse"]
    train(tmp_path)
    new = rows[20_000:]
    auc, moved = (
        roc_auc_score(new["label"], predict(tmp_path, new.assign(a=new["a"] + more)))
        for more in (0, 1)
    )
    assert auc > roc_auc_score(new["label"], logit[20_000:]) - 0.01 and moved > auc - 0.001


def test_rows_that_are_grouped_by_user_leave_every_user_to_train_on(tmp_path):
    tastes(12_000, 0)[0].sort_values("user_id").to_parquet(tmp_path / "rows.parquet", index=False)
    init(tmp_path, "rows.parquet")
    assert train(tmp_path)["tables"]["user_id"]["rows"] == 120


def test_a_column_of_sample_weights_is_no_feature(tmp_path):
    rows, _ = tastes(2000, 0)
    rows.assign(sample_weight=1 + 2.0 * rows["label"]).to_parquet(tmp_path / "rows.parquet")
    model = init(tmp_path, "rows.parquet")
    assert model["tasks"]["click"]["weight_column"] == "sample_weight"
    assert "sample_weight" not in model["sparse"] | model.get("dense", {})


def test_a_code_that_says_nothing_alone_is_still_an_id(tmp_path):
    rng = np.random.default_rng(2)
    who = np.repeat(rng.integers(0, 300, 5000) * 7, 2)
    rows = pd.DataFrame({"f1": who, "f2": rng.random(10_000), "label": [0, 1] * 5000})
    rows.to_parquet(tmp_path / "rows.parquet")
    assert "f1" in init(tmp_path, "rows.parquet")["sparse"]
