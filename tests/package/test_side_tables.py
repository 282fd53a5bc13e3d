"""Side tables as frames, against the frame that pandas has merged."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from common import assert_same_weights, clicks, small_model, train

import xdl

ITEMS = pd.DataFrame(
    {
        "item_id": np.arange(90).astype(str),
        "kind": pd.Categorical([f"kind {item % 7}" for item in range(90)]),
        "launched": pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(90), "D"),
    }
)
LOG = clicks(2000).to_pandas().assign(time=pd.to_datetime("2024-06-01"))


def merged(items):
    return LOG.merge(items.astype({"item_id": int}), on="item_id", how="left")


def model_of(**sections):
    model = small_model()
    model["sparse"]["kind"] = {"dim": 4}
    model["dense"]["age"] = {"scale": 0.01}
    model["layers"]["logit"]["inputs"] += ["kind", "age"]
    model["elapsed"] = {"age": {"from": "launched", "to": "time", "unit": "days"}}
    return model | sections


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = model_of(lookups={"items": {"key": "item_id"}})
    return train(model, tmp_path_factory.mktemp("run"), train=LOG, lookups={"items": ITEMS})


def test_a_frame_is_joined_as_pandas_merges_it(run, tmp_path):
    joined = train(model_of(), tmp_path, train=merged(ITEMS))
    assert_same_weights(run, joined)
    assert xdl.load(run.path).predict(LOG) == joined.predict(merged(ITEMS))


def test_another_frame_scores_in_place_of_the_stored_table_and_pickles(run):
    newer = ITEMS.assign(kind="kind 0")
    wanted = run.predict(merged(newer))
    assert wanted != run.predict(LOG)
    loaded = xdl.load(run.path, lookups={"items": newer})
    assert loaded.predict(LOG) == pickle.loads(pickle.dumps(loaded)).predict(LOG) == wanted
    with pytest.raises(xdl.UsageError, match='no lookup "itmes"'):
        xdl.load(run.path, lookups={"itmes": newer}).predict(LOG)


def test_an_onnx_model_takes_the_joined_rows(run, tmp_path):
    run.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [scores] = session.run(None, xdl.ids(merged(ITEMS), session))
    np.testing.assert_allclose(scores, run.predict(LOG)["clicked"], rtol=0, atol=1e-5)
    with pytest.raises(xdl.UsageError, match='"kind" is missing'):
        xdl.ids(LOG, session)
