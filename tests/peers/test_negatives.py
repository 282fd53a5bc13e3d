"""A negative that `xdl sequences` draws gives nothing away."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import random_logs
from programs import run, succeed
from random_logs import DAY, LOGS, START
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

SPLIT = START + 70 * DAY


def draw(folder, log, *flags, output="out"):
    """Returns all rows, and what was logged."""
    pq.write_table(log, folder / "log.parquet")
    own = f"--by=user --time=time --columns=item --negatives=1 --test-from={SPLIT}".split()
    done = run(folder, "xdl", "sequences", "log.parquet", *own, *flags, f"--output={output}")
    assert done.returncode == 0, done.stderr
    parts = [pq.read_table(folder / output / f"{name}.parquet") for name in ("train", "test")]
    return pa.concat_tables(parts), done.stderr


def sides(rows):
    return [rows.filter(pc.field("label") == label) for label in (1, 0)]


def auc_of_trees(rows):
    """With each number, its ratio to the item's usual one, and the item's place in the history."""
    items = rows["item"].fill_null(-1).to_numpy()
    _, item, counts = np.unique(items, return_inverse=True, return_counts=True)
    histories = rows["hist_item"].to_pylist()
    features = [
        counts[item],
        [len(history) for history in histories],
        [history.count(own) for own, history in zip(items.tolist(), histories)],
    ]
    for column in rows.drop_columns("label").flatten().columns:
        if pa.types.is_primitive(column.type) and column.null_count < len(column):
            values = column.cast(pa.float64()).fill_null(0).to_numpy()
            usual = np.bincount(item, values) / counts
            features += [values, values / (usual[item] + 1e-9)]
    inputs, labels = np.stack(features, 1), rows["label"].to_numpy()
    is_test = rows["time"].to_numpy() >= SPLIT
    trees = HistGradientBoostingClassifier(max_iter=30, early_stopping=False, random_state=0)
    with threadpool_limits(1):
        trees.fit(inputs[~is_test], labels[~is_test])
        return roc_auc_score(labels[is_test], trees.predict_proba(inputs[is_test])[:, 1])


def check_columns(log, fates, rows):
    events, negatives = sides(rows)
    assert len(events) == len(negatives) == len(log)
    for name, fate in fates.items():
        if fate == "blank":
            assert rows[name].null_count == len(rows), name
        else:
            assert events[name].to_pylist() == log[name].to_pylist(), name
        if fate == "kept":
            assert negatives[name].to_pylist() == log[name].to_pylist(), name
    taken = ["item", *(name for name, fate in fates.items() if fate == "taken")]
    sales = {str(sale) for sale in log.select(taken).to_pylist()}
    assert all(str(sale) in sales for sale in negatives.select(taken).to_pylist())


@pytest.mark.parametrize("make", LOGS)
def test_trees_cannot_tell_random_picks_from_their_negatives(tmp_path, make):
    log, fates = make(0)
    rows, said = draw(tmp_path, log, "--max-length=100")
    check_columns(log, fates, rows)
    for name, fate in fates.items():
        assert (f'"{name}" depends on both' in said) == (fate == "blank")
    assert auc_of_trees(rows) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("make", [random_logs.drift, random_logs.ratings])
def test_nor_can_they_in_a_shuffled_log_that_is_parted_for_memory(tmp_path, make):
    log = make(1)[0]
    log = log.take(np.random.default_rng(1).permutation(len(log)))
    rows, _ = draw(tmp_path, log, "--max-length=100", "--memory-mib=1")
    assert auc_of_trees(rows) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("make", [random_logs.varying_price, random_logs.wholesalers])
def test_the_untouched_model_learns_nothing_from_random_picks(tmp_path, make):
    draw(tmp_path, make(2)[0], "--max-length=10")
    (tmp_path / "model.toml").write_text(succeed(tmp_path, "xdl", "init", "out", "--label=label"))
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run", "--set=train.epochs=2")
    flags = ["--checkpoint=run", "--data=out/test.parquet", "--json"]
    auc = json.loads(succeed(tmp_path, "xdl", "eval", *flags))["click"]["auc"]
    assert auc == pytest.approx(0.5, abs=0.02)


def test_taste_is_still_there_to_learn_and_a_users_country_stays(tmp_path):
    shop = random_logs.Shop(3, basket=4)
    country = shop.of_user(2)
    shop.item = shop.item // 2 * 2 + (country ^ (shop.random.random(shop.rows) < 0.1))
    log, fates = shop.log(
        kept={"country": country}, taken={"price": shop.price(), "origin": shop.item % 2}
    )
    rows, _ = draw(tmp_path, log)
    check_columns(log, fates, rows)
    # Nine events in ten are of the user's own country, and half of the negatives.
    assert auc_of_trees(rows) == pytest.approx(0.7, abs=0.02)


def test_flags_overrule_the_guesses_and_a_wrong_one_leaks(tmp_path):
    log, fates = random_logs.varying_price(4)
    flags = ["--context-columns=price", "--item-columns=noise", "--blank-columns=device,hour"]
    rows, _ = draw(tmp_path, log, *flags)
    fates |= {"price": "kept", "noise": "taken", "device": "blank", "hour": "blank"}
    check_columns(log, fates, rows)
    assert auc_of_trees(rows) > 0.7


def test_a_blank_column_keeps_its_history(tmp_path):
    log, _ = random_logs.wholesalers(5)
    rows, _ = draw(tmp_path, log, "--columns=quantity", "--max-length=1")
    last = log.filter(pc.field("user") == log["user"][-1]).to_pylist()[-4]
    assert rows["quantity"].null_count == len(rows)
    assert rows["hist_quantity"][-1].as_py() == [last["quantity"]]


def test_a_seed_decides_the_negatives(tmp_path):
    log, _ = random_logs.nulls(6)
    first, again, other = (
        draw(tmp_path, log, f"--seed={seed}", output=f"out{at}")[0]
        for at, seed in enumerate([1, 1, 2])
    )
    assert first == again and first["item"] != other["item"]


def test_a_log_of_a_few_lines_gets_other_items_with_their_prices(tmp_path):
    items = [1, 2, 3, 4, 2, 1, 4, 3, 3, 4, 1, 2]
    log = {
        "user": [0, 1, 2] * 4,
        "item": items,
        "time": [SPLIT - 8 + row for row in range(12)],
        "price": [10 * item + row / 100 for row, item in enumerate(items)],
        "country": ["a", "b", "c"] * 4,
    }
    rows, _ = draw(tmp_path, pa.table(log))
    check_columns(pa.table(log), {"price": "taken", "country": "kept"}, rows)
    assert not any(a == b for a, b in zip(items, sides(rows)[1]["item"].to_pylist()))


def test_a_lone_user_gets_negatives_from_later_events(tmp_path):
    rows, _ = draw(tmp_path, random_logs.Shop(7, users=1).log()[0])
    events, negatives = sides(rows)
    assert len(negatives) > 0.999 * len(events)
    assert auc_of_trees(rows) == pytest.approx(0.5, abs=0.02)
