"""What `xdl init` chooses, on data whose truth is known."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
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


def test_test_files_within_the_data_change_nothing(tmp_path):
    known = tastes(6000, 0)[0]
    write_parts(tmp_path, known, a=slice(None), b=slice(100))
    before = init(tmp_path, "data", "--test=data/b.parquet")
    write_parts(tmp_path, tastes(20_000, 3)[0], b=slice(None))
    assert init(tmp_path, "data", "--test=data/b.parquet") == before


def test_a_column_or_a_class_that_only_some_parts_have_still_trains(tmp_path):
    rows = tastes(3000, 0)[0]
    rows["label"] = rows["genre"] % 3 * (rows["city"] % 2)
    write_parts(tmp_path, rows, train=slice(2000))
    write_parts(tmp_path, rows.assign(label=rows["device"]), valid=slice(2000, 2500))
    write_parts(tmp_path, rows.drop(columns="device"), test=slice(2500, None))
    assert "device" not in init(tmp_path, "data")["sparse"]
    assert train(tmp_path)["test"]["score"]["accuracy"] > 0


@pytest.mark.parametrize(("mean", "unit"), [(0, 1), (1998, 4), (1e6, 1000), (0.5e-3 - 1, 1e-3)])
def test_a_quantity_is_learnt_whatever_its_mean_and_unit(tmp_path, mean, unit):
    rows, chance = tastes(12_000, 0)
    noise = np.random.default_rng(3).normal(0, 0.5, len(rows))
    rows["label"] = mean + unit * (np.log(chance / (1 - chance)) + noise)
    write_parts(tmp_path, rows, train=slice(9000), test=slice(9000, None))
    init(tmp_path, "data")
    # The noise is 0.25, and the mean alone gives about 0.8.
    assert train(tmp_path)["test"]["score"]["mse"] / unit**2 < 0.27


def test_counts_of_a_user_or_an_item_are_numbers_and_a_rising_stamp_is_a_time(tmp_path):
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(rng.integers(0, 3000, (8000, 3)), columns=["item_views", "user_n", "item"])
    rows["label"] = rng.random(8000) < (rows["item_views"] + rows["user_n"]) / 6000
    rows["x"] = 1_700_000_000 + np.arange(8000) // 4 * 60
    rows.to_parquet(tmp_path / "rows.parquet")
    model = init(tmp_path, "rows.parquet")
    assert set(model["dense"]) == {"item_views", "user_n"}
    assert "item" in model["sparse"] and "x" not in model["sparse"]


def test_votes_and_unknown_categories_are_no_padding(tmp_path):
    rng, count = np.random.default_rng(5), 3000
    lengths, is_odd = rng.integers(2, 9, count), rng.random(count) < 0.3
    lists = {
        "hist_item": [rng.integers(1, 200, n).tolist() for n in lengths],
        "hist_kind": [
            [None if odd else 1 + at for at in range(n)] for n, odd in zip(lengths, is_odd)
        ],
        "hist_shop": [
            [-1 if odd else 1 + at for at in range(n)] for n, odd in zip(lengths, is_odd)
        ],
        "votes": [
            np.where(rng.random(n + 1) < 0.3 + 0.65 * odd, -1, 1) for n, odd in zip(lengths, is_odd)
        ],
    }
    pq.write_table(pa.table(lists | {"label": rng.random(count) < 0.5}), tmp_path / "rows.parquet")
    init(tmp_path, "rows.parquet")
    train(tmp_path)
    sparse = tomllib.loads((tmp_path / "run/model.toml").read_text())["sparse"]
    assert set(lists) <= set(sparse) and not any(own.get("padding") for own in sparse.values())


def test_a_column_that_few_sales_have_goes_with_its_item(tmp_path):
    rng, count = np.random.default_rng(6), 40_000
    log = pd.DataFrame({"user": rng.integers(0, 900, count), "item": rng.integers(0, 200, count)})
    log["time"] = np.arange(count)
    log["promo"] = ("P" + log["item"].astype(str)).where(rng.random(count) < 0.02)
    log.to_parquet(tmp_path / "log.parquet")
    flags = "--by=user", "--time=time", "--columns=item", "--negatives=1", "--output=data"
    succeed(tmp_path, "xdl", "sequences", "log.parquet", *flags)
    rows = pd.read_parquet(tmp_path / "data/train.parquet").dropna(subset="promo")
    assert len(rows) > 1000 and (rows["promo"] == "P" + rows["item"].astype(str)).all()
