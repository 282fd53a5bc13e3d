"""The PyTorch back end against the CPU executor, and against references that know neither."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from common import (
    CARGO_BIN,
    MODELS,
    MOVIELENS,
    ROOT,
    all_weights,
    assert_same_weights,
    clicks,
    log_points,
    losses,
    matrix,
    next_item_model,
    run,
    sequences,
    small_model,
    succeed,
    train,
)

import xdl
from xdl._torch import next_item

FIXTURES = ROOT / "tests/fixtures"
CASES = json.loads((FIXTURES / "torch.json").read_text())
CASES |= json.loads((FIXTURES / "zoo.json").read_text())
CASES |= json.loads((FIXTURES / "next-item.json").read_text())
TORCH = {"train.backend": "torch"}
TWENTY_STEPS = {"train.max_steps": 20, "train.log_every_steps": 1}


def both(model, folder, settings, **options):
    native = train(model, folder / "native", settings, **options)
    return native, train(model, folder / "torch", settings | TORCH, **options)


@pytest.mark.parametrize("name", CASES)
def test_twenty_steps_match_the_handwritten_pytorch_models(name, tmp_path):
    """The scripts in tests/fixtures wrote those figures, and they use no code of xdl."""
    case = CASES[name]
    settings = {}
    for flag in case["set"]:
        key, value = flag.split("=", 1)
        is_word = value.isalpha() and value not in ["true", "false"]
        settings[key] = value if is_word else xdl.Model.from_toml(f"value = {value}")["value"]
    trained = train(FIXTURES / case.get("model", "steps.toml"), tmp_path, settings | TORCH)

    np.testing.assert_allclose(losses(trained), case["losses"], rtol=0, atol=1e-4)
    weights = all_weights(trained)
    # A name with a colon is optimiser state, which the references do not record.
    names = {name for name in case["weights"] if ":" not in name}
    assert {name for name in weights if ":" not in name} == names
    for tensor in names:
        expected = case["weights"][tensor]
        np.testing.assert_allclose(weights[tensor].ravel(), expected, 0, 1e-4, err_msg=tensor)


@pytest.mark.parametrize("name", MODELS)
def test_every_shipped_model_trains_alike_on_both(name, tmp_path):
    """Adam and Adagrad divide a tiny gradient by itself, and magnify its last bit. With them, the
    executor's own instruction sets differ by up to 0.003. Plain SGD magnifies far less."""
    model = ROOT / f"models/{name}.toml"
    native, lowered = both(model, tmp_path / "shipped", TWENTY_STEPS)
    assert len(losses(lowered)) == 20
    np.testing.assert_allclose(losses(lowered), losses(native), rtol=0, atol=3e-3)

    plain = {f"optimizer.{kind}": {"type": "sgd", "lr": 0.05} for kind in ["dense", "sparse"]}
    native, lowered = both(model, tmp_path / "plain", TWENTY_STEPS | plain)
    np.testing.assert_allclose(losses(lowered), losses(native), rtol=0, atol=2e-5)
    # The scores still all but tie, so their ranks say nothing. A ReLU's kink can move one weight.
    ours, theirs = all_weights(native), all_weights(lowered)
    flat = [np.concatenate([own[name].ravel() for name in ours]) for own in [ours, theirs]]
    assert np.sqrt(np.mean(np.square(flat[0] - flat[1]))) < 2e-5


def awkward_rows():
    """Requests, weights of ids and rows, missing labels, gaps in lists, a short last batch."""
    random = np.random.default_rng(5)
    requests = clicks(161).take(np.repeat(np.arange(161), 4)[:641])
    rows = clicks(641, seed=3)
    for name in ["user_id", "hist_item_id"]:
        rows = rows.set_column(rows.column_names.index(name), name, requests[name])
    histories = rows["hist_item_id"].to_pylist()
    tags = [[f"t{tag}" for tag in random.integers(0, 9, random.integers(0, 4))] for _ in histories]
    columns = {
        "request": np.repeat(np.arange(161), 4)[:641],
        "hist_brand": [[item % 7 or None for item in history] for history in histories],
        "tags": tags,
        "tag_weights": [random.uniform(0.2, 2, len(own)).tolist() for own in tags],
        "weight": random.uniform(0, 2, 641),
        "amount": pa.array(random.normal(size=641), mask=random.random(641) < 0.3),
    }
    for name, column in columns.items():
        rows = rows.append_column(name, pa.array(column))
    return rows


def awkward_model():
    model = small_model(
        states={"type": "transformer", "inputs": ["hist_item_id", "hist_brand"], "dropout": 0.2},
        most={"type": "pool", "inputs": ["states"], "pool": "mean"},
        root={"type": "pool", "inputs": ["states"], "pool": "sqrtn"},
        tagged={"type": "concat", "inputs": ["sum", "mean", "sqrtn", "max"]},
        normed={
            "type": "mlp",
            "inputs": ["most"],
            "units": [8],
            "batch_norm": True,
            "dropout": 0.3,
        },
    )
    # At a ReLU's kink, the last bit of a sum decides a whole gradient.
    for layer in ["states", "normed", "logit"]:
        model["layers"][layer]["activation"] = "gelu"
    model["layers"]["logit"]["inputs"].remove("states")
    model["layers"]["amount"] = {"type": "mlp", "inputs": ["normed"], "output_units": 1}
    model["sparse"]["hist_brand"] = {"dim": 4, "pool": "none"}
    for pool in ["sum", "mean", "sqrtn", "max"]:
        model["sparse"][pool] = {"column": "tags", "weight_column": "tag_weights", "pool": pool}
    model["tasks"] = {
        "clicked": {"input": "logit", "label": "clicked", "weight_column": "weight"},
        "spent": {"input": "amount", "label": "amount", "loss": "mse", "loss_weight": 0.5},
    }
    model["optimizer"] = {"dense": {"type": "momentum", "lr": 0.05}, "sparse": {"type": "sgd"}}
    return model


@pytest.mark.parametrize(
    "settings, workers",
    [
        ({}, 1),
        ({"data.request_column": "request"}, 1),
        ({"data.negatives_kept": {"train": 0.2, "label": "clicked"}}, 1),
        ({"train.mode": "async"}, 1),
        # A maximum of computed values is a kink too, and in a long run two of them all but tie.
        ({"layers.most.pool": "max", "train.max_steps": 20}, 1),
        ({}, 3),
        ({"optimizer.clip_norm": 0.3}, 3),
        ({"train.replicas_to_aggregate": 2}, 2),
    ],
)
def test_awkward_data_gives_the_same_weights_state_and_average(settings, workers, tmp_path):
    """After 48 steps the weights that score are an average. One of three workers may idle."""
    settings = {"train.max_steps": 70} | settings
    rows = awkward_rows()
    native, lowered = both(awkward_model(), tmp_path, settings, train=rows, workers=workers)
    np.testing.assert_allclose(losses(lowered), losses(native), rtol=1e-4, atol=1e-5)
    assert_same_weights(native, lowered, 1e-4)
    norms = [[own["gradient_norm"] for own in log_points(run.path)] for run in [native, lowered]]
    assert workers > 1 or norms[1] == pytest.approx(norms[0], rel=1e-3)


def with_paired_genres():
    """The genres keep the positions whose item is null, which are then gaps in the history."""
    model = next_item_model("sasrec")
    model["sparse"] = {"hist_genre": {"dim": 8, "pool": "none", "max_length": 20}} | model["sparse"]
    model["layers"]["states"]["inputs"] = ["both"]
    model["layers"]["both"] = {"type": "add", "fields": ["hist_item", "hist_genre"]}
    return model


NEXT_ITEM_MODELS = {
    "sasrec": next_item_model("sasrec", weight_column="weight", temperature=0.5),
    "genres": next_item_model("sasrec", has_genres=True, negatives=30),
    "paired": with_paired_genres(),
    "hstu": next_item_model("hstu", keep_seen=True),
    "times": next_item_model("hstu", has_times=True, negatives=30),
    "gru": next_item_model("gru", negatives=1),
}


@pytest.mark.parametrize("name", NEXT_ITEM_MODELS)
def test_next_item_models_train_and_rank_alike_on_both(name, tmp_path, monkeypatch):
    """Each batch's softmax has several blocks. The last batch is one row."""
    monkeypatch.setitem(next_item.BLOCK_LOGITS, "cpu", 1)
    data = {"train": sequences(305), "eval": sequences(100, seed=1)}
    native, lowered = both(NEXT_ITEM_MODELS[name], tmp_path, {}, **data)
    assert len(losses(lowered)) == 20
    np.testing.assert_allclose(losses(lowered), losses(native), rtol=0, atol=2e-5)
    assert_same_weights(native, lowered, 1e-4)
    metrics = [run.summary["eval"]["next"] for run in [native, lowered]]
    assert metrics[1] == pytest.approx(metrics[0], abs=1e-3)


def test_a_batch_with_no_next_item_is_trained_on(tmp_path):
    rows = sequences(400)
    is_empty = np.array([not own for own in rows["hist_item"].to_pylist()])
    rows = pa.concat_tables([rows.filter(is_empty)[:4], rows[:12]])
    settings = {"data.batch_size": 4, "data.shuffle": False}
    native, lowered = both(NEXT_ITEM_MODELS["times"], tmp_path, settings, train=rows)
    assert losses(lowered)[0] == losses(native)[0] == 0
    assert_same_weights(native, lowered, 1e-4)


def test_a_next_item_run_resumes_on_pytorch_at_the_same_bits(tmp_path):
    model = NEXT_ITEM_MODELS["times"]
    rows = sequences(100)
    whole = train(model, tmp_path / "whole", TORCH | {"train.epochs": 2}, train=rows)
    train(model, tmp_path / "run", TORCH, train=rows)
    resumed = train(model, tmp_path / "run", TORCH | {"train.epochs": 2}, train=rows)
    assert_same_weights(whole, resumed)


@pytest.mark.parametrize("first, second", [({}, TORCH), (TORCH, {})])
def test_a_checkpoint_of_either_resumes_on_the_other(first, second, tmp_path):
    rows = clicks(3000)
    whole = train(small_model(), tmp_path / "whole", {"train.epochs": 2}, train=rows)
    train(small_model(), tmp_path / "run", first, train=rows)
    resumed = train(small_model(), tmp_path / "run", second | {"train.epochs": 2}, train=rows)
    assert resumed.summary["generation"] == 2
    assert_same_weights(whole, resumed, 2e-4)


def test_a_warm_start_with_a_new_feature_corrects_adam_by_each_weights_age(tmp_path):
    rows = clicks(1500)
    narrow = small_model()
    narrow["layers"]["logit"]["inputs"].remove("city")
    del narrow["sparse"]["city"]
    origin = train(narrow, tmp_path / "origin", train=rows)
    native, lowered = both(small_model(), tmp_path, {}, train=rows, init_from=origin)
    assert_same_weights(native, lowered, 1e-4)


def test_a_resumed_run_on_pytorch_ends_at_the_same_bits(tmp_path):
    rows = awkward_rows()
    whole = train(awkward_model(), tmp_path / "whole", TORCH | {"train.epochs": 6}, train=rows)
    train(awkward_model(), tmp_path / "run", TORCH | {"train.epochs": 5}, train=rows)
    resumed = train(awkward_model(), tmp_path / "run", TORCH | {"train.epochs": 6}, train=rows)
    assert_same_weights(whole, resumed)


def test_a_followed_folder_and_a_command_train_alike_on_both(tmp_path):
    (tmp_path / "days").mkdir()
    pq.write_table(clicks(700), tmp_path / "days/1.parquet")
    followed = {"data.follow": True, "train.max_idle_seconds": 0}
    native, lowered = both(small_model(), tmp_path / "follow", followed, train=tmp_path / "days")
    assert_same_weights(native, lowered, 1e-4)
    running = [log_points(run.path)[-1]["running"]["clicked"] for run in [native, lowered]]
    assert running[1] == pytest.approx(running[0], abs=1e-4)

    # The second rank's stream ends long before the first's.
    reader = (
        "import os, sys, pyarrow as pa, pyarrow.parquet as pq;"
        "rows = pq.read_table(sys.argv[1]);"
        "rows = rows[:100] if int(os.environ['XDL_RANK']) else rows[100:];"
        "out = pa.ipc.new_stream(sys.stdout.buffer, rows.schema); out.write(rows); out.close()"
    )
    command = {"data.train": {"command": [sys.executable, "-c", reader, tmp_path / "days"]}}
    assert_same_weights(*both(small_model(), tmp_path / "command", command, workers=2), 1e-4)


def test_what_pytorch_has_trained_is_scored_with_no_python(tmp_path):
    trained = train(ROOT / "models/bst.toml", tmp_path / "run", TORCH | TWENTY_STEPS)
    data = MOVIELENS / "test.parquet"
    words = ["predict", "--checkpoint", "run", "--data", data, "--output", "scores.parquet"]
    succeed(tmp_path, "xdl", *words, bin=CARGO_BIN)
    assert pq.read_table(tmp_path / "scores.parquet").equals(trained.predict(data))
    assert trained.evaluate(data)["click"] == pytest.approx(trained.summary["eval"]["click"], 1e-5)


def test_bf16_rounds_wide_products_and_stays_close(tmp_path):
    wide = TORCH | TWENTY_STEPS | {"layers.logit.units": [128, 128]}
    rows = clicks(1500)
    exact = train(small_model(), tmp_path / "f32", wide, train=rows)
    rounded = train(
        small_model(), tmp_path / "bf16", wide | {"train.precision": "bf16"}, train=rows
    )
    assert 1e-6 < np.abs(losses(rounded) - losses(exact)).max() < 0.02


def test_a_compiled_run_fuses_its_row_ops_and_gives_the_same_weights(tmp_path):
    # The last batch has 20 rows. PyTorch compiles once more for batches of 16 or fewer.
    rows = clicks(660)
    model = small_model()
    model["optimizer"]["dense"] = {"type": "sgd", "lr": 0.1}
    eager = train(model, tmp_path / "eager", TORCH, train=rows)
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    compiled = train(model, tmp_path / "compiled", TORCH | {"train.compile": True}, train=rows)
    assert graphs["unique_graphs"] == before + 1
    assert_same_weights(eager, compiled, 1e-5)


def test_a_run_that_diverges_says_so(tmp_path):
    settings = TORCH | {"optimizer.dense": {"type": "sgd", "lr": 1e9}}
    with pytest.raises(xdl.Error, match="training diverged after step"):
        train(small_model(), tmp_path, settings, train=clicks(2000))


def test_a_batch_with_no_id_at_all_is_trained_on(tmp_path):
    rows = pq.read_table(MOVIELENS / "test.parquet")[:600]
    for name in ["hist_movie_id", "hist_genre"]:
        empty = pa.array([[]] * len(rows), rows[name].type)
        rows = rows.set_column(rows.column_names.index(name), name, empty)
    for name in ["bst", "dien"]:
        runs = both(
            ROOT / f"models/{name}.toml", tmp_path / name, TWENTY_STEPS, train=rows, eval=[]
        )
        scores = [matrix(run.predict(rows)["click"]) for run in runs]
        np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(xdl.UsageError, match="train.device: PyTorch .* finds no GPU"):
        train(ROOT / "models/din.toml", tmp_path / "run", {"train.device": "cuda"})
    assert not (tmp_path / "run").exists()


def test_a_program_without_python_says_what_to_install(tmp_path):
    words = ["--model", ROOT / "models/din.toml", "--set", "train.backend=torch"]
    done = run(tmp_path, "xdl-train", *words, bin=CARGO_BIN)
    assert done.returncode == 2
    assert "pip install 'xdl-train[torch]'" in done.stderr
    words = ["export", "--checkpoint", "run", "--format", "onnx", "--output", "model.onnx"]
    assert "pip install 'xdl-train[onnx]'" in run(tmp_path, "xdl", *words, bin=CARGO_BIN).stderr
