"""`Run.recommend` on frames, against a sort of what `predict` gives every pair."""

import numpy as np
import pandas as pd
import pytest
from common import train

import xdl

NAMES = [f"sku-{item}" for item in range(40)]
WALKS = pd.DataFrame(
    {
        "item": [NAMES[(start + 4) % 40] for start in range(300)],
        "hist_item": [[NAMES[(start + turn) % 40] for turn in range(4)] for start in range(300)],
        "label": np.arange(300) % 3 == 0,
    }
)
USERS = pd.DataFrame({"user": ["ann", "bo"], "hist_item": [NAMES[:6], NAMES[20:21]]})
SPARSE = {"item": {"dim": 8}, "hist_item": {"share": "item", "pool": "none", "max_length": 4}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = {
        "data": {"batch_size": 16},
        "sparse": SPARSE,
        "layers": {"states": {"type": "sasrec", "inputs": ["hist_item"], "heads": 1}},
        "tasks": {"next": {"loss": "next_item", "query": "states", "candidate": "item"}},
    }
    return train(model, tmp_path_factory.mktemp("run"), train=WALKS)


def best(run, history, items, top):
    pairs = pd.DataFrame({"item": items, "hist_item": [history] * len(items)})
    scores = run.predict(pairs).column(0).to_numpy()
    return [items[at] for at in np.argsort(-scores, kind="stable")[:top]]


def test_each_row_gets_its_best_unseen_items(run):
    found = run.recommend(USERS, top=5, keep="user", exclude={NAMES[7], "gone"}).to_pylist()
    assert [row["user"] for row in found] == ["ann", "bo"]
    for row, history in zip(found, USERS["hist_item"], strict=True):
        offered = [item for item in NAMES if item not in [*history, NAMES[7]]]
        assert row["items"] == best(run, history, offered, 5)


def test_a_frame_of_items_is_offered_and_filtered(run):
    items = pd.DataFrame({"item": NAMES[:10], "year": 2000 + np.arange(10) % 2})
    found = run.recommend(USERS, items=items, filter={"year": 2001}, keep_seen=True)
    assert found["items"][0].as_py() == best(run, NAMES[:6], NAMES[1:10:2], 10)


def test_a_ranking_model_orders_the_candidates(run, tmp_path):
    model = {
        "sparse": SPARSE | {"hist_item": {"share": "item", "pool": "mean"}},
        "layers": {"logit": {"type": "mlp", "inputs": ["item", "hist_item"], "output_units": 1}},
        "tasks": {"click": {}},
    }
    ranker = train(model, tmp_path / "ranker", train=WALKS)
    candidates = run.recommend(USERS, top=12)["items"][0].as_py()
    for rank in (ranker, ranker.path):
        found = run.recommend(USERS, top=3, rank=rank, candidates=12)
        assert found["items"][0].as_py() == best(ranker, NAMES[:6], candidates, 3)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"top": 0}, "`top`"),
        ({"candidates": 5}, "`rank`"),
        ({"filter": ["a"]}, "dictionary"),
        ({"filter": {"colour": "red"}}, "colour"),
        ({"exclude": [["a"]]}, "flat list"),
    ],
)
def test_a_wrong_argument_is_named(run, options, says):
    with pytest.raises(xdl.UsageError, match=says):
        run.recommend(USERS, **options)


def test_rows_without_a_history_are_refused(run):
    with pytest.raises(xdl.Error, match="hist_item"):
        run.recommend(USERS[["user"]])
