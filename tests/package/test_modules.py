"""Layers and losses of the user's own, against plain PyTorch."""

import concurrent.futures
import functools
import json
import shutil
import subprocess
import urllib.request

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from common import (
    CARGO_BIN,
    MOVIELENS,
    ROOT,
    WHEEL_BIN,
    assert_same_weights,
    clicks,
    dense_tensors,
    losses,
    matrix,
    run,
    small_model,
    succeed,
    train,
)
from torch import nn
from torch.nn import functional

import xdl

ROWS = clicks(1281)


class Net(nn.Module):
    """It has each kind of state: trained, tied, frozen, running, counting and constant."""

    def __init__(self, in_features, hidden):
        super().__init__()
        self.first = nn.Linear(in_features, hidden)
        self.norm = nn.BatchNorm1d(hidden, momentum=0.3)
        self.second = nn.Linear(hidden, hidden)
        self.tied = nn.Linear(hidden, hidden)
        self.tied.weight = self.second.weight
        self.frozen = nn.Linear(hidden, 1).requires_grad_(False)
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("order", torch.randperm(hidden))

    def forward(self, x):
        x = torch.tanh(self.norm(self.first(x)))[:, self.order]
        return self.scale * self.frozen(self.tied(self.second(x)))


def focal(logits, labels):
    plain = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return (1 - torch.exp(-plain)) ** 2 * plain


def test_a_module_and_a_loss_train_as_in_a_plain_loop(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(640, 5)).astype(np.float32)
    labels = (x[:, 0] * x[:, 1] > 0).astype(np.float32)
    weights = random.uniform(0, 2, 640).astype(np.float32)
    is_missing = random.random(640) < 0.1
    rows = {"x": x.tolist(), "label": pa.array(labels, mask=is_missing), "weight": weights}
    model = {
        "data": {"batch_size": 32, "shuffle": False},
        "dense": {"x": {}},
        "layers": {"net": {"type": "torch", "module": Net, "args": {"hidden": 6}, "inputs": ["x"]}},
        "tasks": {"y": {"loss_function": focal, "weight_column": "weight"}},
        "optimizer": {"dense": {"type": "momentum", "lr": 0.1}},
        "train": {"log_every_steps": 1},
    }
    still = {"optimizer.dense.lr": 1e-30, "train.max_steps": 1}
    first = dense_tensors(train(model, tmp_path / "first", still, train=rows))
    trained = train(model, tmp_path / "run", train=rows)

    net = Net(5, 6)
    with torch.no_grad():
        for name, tensor in [*net.named_parameters(), ("order", net.order)]:
            tensor.copy_(torch.from_numpy(first[f"net.{name}"]).view_as(tensor))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    expected_losses = []
    columns = [x, labels[:, None], (weights * ~is_missing)[:, None]]
    for batch, label, weight in zip(*(torch.from_numpy(own).split(32) for own in columns)):
        loss = (focal(net(batch), label) * weight).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected_losses.append(loss.item())

    np.testing.assert_allclose(losses(trained), expected_losses, atol=1e-5)
    stored = dense_tensors(trained)
    for name, tensor in net.state_dict().items():
        if name != "tied.weight":
            np.testing.assert_allclose(stored[f"net.{name}"].ravel(), tensor.ravel(), atol=1e-4)
    expected_scores = torch.sigmoid(net.eval()(torch.from_numpy(x))).detach()
    np.testing.assert_allclose(matrix(trained.predict(rows)["y"]), expected_scores, atol=1e-5)


class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.LazyLinear(8)
        self.dropout = nn.Dropout(0.3)

    def forward(self, item, history, mask):
        places = torch.arange(history.shape[1])[:, None]
        return self.dropout(self.mix(history.cumsum(1) * item[:, None])) + 0.1 * places


def with_attention():
    fields = ["item_id", "hist_item_id"]
    model = small_model(
        states={"type": "torch", "module": Attend, "fields": fields},
        most={"type": "pool", "inputs": ["states"], "pool": "max"},
        net={"type": "torch", "module": Net, "args": {"hidden": 4}, "inputs": ["most", "price"]},
    )
    model["layers"]["logit"]["inputs"].remove("states")
    return model


def test_a_run_with_modules_resumes_bit_for_bit_and_exports(tmp_path):
    """Each epoch ends in a batch of one row."""
    whole = train(with_attention(), tmp_path / "whole", {"train.epochs": 4}, train=ROWS)
    train(with_attention(), tmp_path / "run", {"train.epochs": 3}, train=ROWS)
    torch.rand(3)
    resumed = train(with_attention(), tmp_path / "run", {"train.epochs": 4}, train=ROWS)
    assert_same_weights(whole, resumed)

    rows = clicks(200, seed=1)
    scores = matrix(whole.predict(rows)["clicked"])[:, 0]
    assert whole.predict(rows[:1])["clicked"][0].as_py() == pytest.approx(scores[0], abs=1e-6)
    whole.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, xdl.ids(rows, session))[0], scores, atol=1e-5)


def test_a_warm_start_keeps_a_modules_weights_unless_its_arguments_change(tmp_path):
    origin = train(with_attention(), tmp_path / "origin", train=ROWS)
    still = {"optimizer.dense.lr": 1e-30, "train.max_steps": 1}
    later = train(with_attention(), tmp_path / "later", still, train=ROWS, init_from=origin)
    name = "net.first.weight"
    np.testing.assert_array_equal(dense_tensors(later)[name], dense_tensors(origin)[name])
    with pytest.raises(xdl.Error, match="net"):
        wider = {"layers.net.args.hidden": 5}
        train(with_attention(), tmp_path / "wider", wider, train=ROWS, init_from=origin)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's run from a cluster, and a copy of its code that tells of its import."""
    folder = tmp_path_factory.mktemp("example")
    model = ["--model", ROOT / "examples/custom_layer/gated.toml", "--output", "run"]
    succeed(folder, "xdl-train", *model, "--workers", "2", "--servers", "2")
    shutil.copy(ROOT / "examples/custom_layer/gated.py", folder)
    with open(folder / "gated.py", "a") as code:
        code.write("open('imported', 'w')\n")
    return folder


def test_loading_imports_no_code_unless_that_is_allowed(example, monkeypatch):
    data = ["--data", MOVIELENS / "test.parquet"]
    predict = ["predict", "--checkpoint", "run", *data, "--output", "scores.parquet"]
    for words in [
        predict,
        ["eval", "--checkpoint", "run", *data],
        ["serve", "--checkpoint", "run", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"],
        ["export", "--checkpoint", "run", "--format", "onnx", "--output", "model.onnx"],
    ]:
        done = run(example, "xdl", *words)
        assert (done.returncode, "--allow-code" in done.stderr) == (2, True), done.stderr
    assert "pip install 'xdl-train[torch]'" in run(example, "xdl", *predict, bin=CARGO_BIN).stderr
    succeed(example, "xdl", "inspect", "run", "--verify", bin=CARGO_BIN)
    succeed(example, "xdl", "export", "--checkpoint", "run", "--output", "copy", bin=CARGO_BIN)
    monkeypatch.chdir(example)
    loaded = xdl.load("run")
    assert len(loaded.table("user_id")) > 500
    with pytest.raises(xdl.UsageError, match="allow_code=True"):
        loaded.predict(MOVIELENS / "test.parquet")
    assert not (example / "imported").exists()

    words = ["eval", "--checkpoint", "copy", *data, "--json", "--allow-code"]
    metrics = json.loads(succeed(example, "xdl", *words))["click"]
    assert (example / "imported").exists()
    assert metrics == pytest.approx(loaded.summary["test"]["click"], abs=1e-6)
    assert metrics["auc"] > 0.72


def test_a_model_with_modules_is_served(example):
    rows = pq.read_table(
        MOVIELENS / "test.parquet", columns=["user_id", "movie_id", "hist_movie_id"]
    )
    pq.write_table(rows[:5], example / "five.parquet")
    flags = ["--checkpoint", "run", "--allow-code"]
    succeed(example, "xdl", "predict", *flags, "--data", "five.parquet", "--output", "5.parquet")
    words = [WHEEL_BIN / "xdl", "serve", *flags, "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    with subprocess.Popen(words, cwd=example, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if "http://" in line)
            address = line.split("http://")[1].split()[0].rstrip(",;")
            next(line for line in server.stderr if "serving gated" in line)
            request = json.dumps({"instances": rows[:5].to_pylist()}).encode()
            url = f"http://{address}/v1/models/gated:predict"
            answer = json.load(urllib.request.urlopen(url, request, timeout=60))
        finally:
            server.terminate()
    expected = pq.read_table(example / "5.parquet")["click"].to_pylist()
    assert [own["click"] for own in answer["predictions"]] == pytest.approx(expected, abs=1e-6)


def test_a_loss_function_alone_needs_no_code_to_score(tmp_path):
    def mean_loss(logits, labels):
        return functional.binary_cross_entropy_with_logits(logits, labels)

    plain = train(small_model(), tmp_path / "plain", train=ROWS)
    functions = [mean_loss, "torch.nn.BCEWithLogitsLoss", torch.nn.BCEWithLogitsLoss()]
    for at, function in enumerate(functions):
        train(
            small_model(), tmp_path / str(at), {"tasks.clicked.loss_function": function}, train=ROWS
        )
        scores = [
            matrix(own.predict(ROWS)["clicked"]) for own in [plain, xdl.load(tmp_path / str(at))]
        ]
        np.testing.assert_allclose(*scores, atol=1e-4)
    with pytest.raises(xdl.Error, match="one loss for each row"):
        task = {"label": "clicked", "loss_function": mean_loss, "weight_column": "item_id"}
        train(small_model(), tmp_path / "weighted", {"tasks.clicked": task}, train=ROWS)


def module_of(forward):
    return type("Own", (nn.Module,), {"forward": forward, "__qualname__": "<made>"})


@pytest.mark.parametrize(
    "module, input, words",
    [
        ("nowhere:Net", "price", "cannot import `nowhere`"),
        ("torch.nn:Linar", "price", "has no `Linar`"),
        ("math:sqrt", "price", "is no subclass of torch.nn.Module"),
        ("torch.nn:Linear", "price", "raised TypeError.*out_features"),
        (module_of(lambda _, x: x), "hist_item_id", r"gets \[rows, length, 8\] and its mask"),
        (module_of(lambda _, x: x.sum()), "price", r"returns \[\] for 5 rows"),
        (module_of(lambda _, x: (x, x)), "price", "returns a tuple"),
        (module_of(lambda _, x: x - x.mean(0)), "price", "depend on the other rows"),
        (module_of(lambda _, x, mask: x.mean(1)), "hist_item_id", "more padding"),
        (module_of(lambda _, x, m: x.sum(1) / m.sum(1)[:, None]), "hist_item_id", "may be empty"),
    ],
)
def test_a_wrong_module_is_refused_before_a_folder_is_made(module, input, words, tmp_path):
    model = small_model(own={"type": "torch", "module": module, "inputs": [input]})
    with pytest.raises(xdl.UsageError, match=f"(?s)layers.own.module: .*{words}"):
        train(model, tmp_path / "run", train=ROWS)
    assert not (tmp_path / "run").exists()


def test_an_exception_in_training_names_its_line_and_loses_no_step(tmp_path):
    calls = []

    def forward(module, x):
        calls.extend([1] * module.training)
        return x if len(calls) < 6 else x[:, 9]

    model = small_model(own={"type": "torch", "module": module_of(forward), "inputs": ["price"]})
    with pytest.raises(xdl.Error, match=r"(?s)raised IndexError.*test_modules.py:\d+, in forward"):
        train(model, tmp_path, train=ROWS)
    assert xdl.load(tmp_path).summary["steps"] == 5


def plain_loss(logits, labels):
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def test_a_decorated_loss_is_not_taken_for_the_function_whose_name_it_has(tmp_path):
    @functools.wraps(plain_loss)
    def tripled(logits, labels):
        return 3 * plain_loss(logits, labels)

    first_losses = []
    for at, function in enumerate([plain_loss, tripled]):
        settings = {"tasks.clicked.loss_function": function, "train.max_steps": 1}
        first_losses.append(losses(train(small_model(), tmp_path / str(at), settings, train=ROWS)))
    assert first_losses[1] == pytest.approx(3 * first_losses[0])


@pytest.mark.parametrize("correction", ["offset", "weights"])
def test_a_loss_function_gets_the_correction_for_dropped_negatives(correction, tmp_path):
    model = small_model()
    model["data"]["negatives_kept"] = {"label": "clicked", "train": 0.1, "correction": correction}
    model["optimizer"] = {"dense": {"type": "sgd", "lr": 0.02}, "sparse": {"type": "sgd"}}
    settings = {"tasks.clicked.loss_function": plain_loss}
    own = train(model, tmp_path / "own", settings, train=ROWS)
    assert_same_weights(train(model, tmp_path / "native", train=ROWS), own, 1e-5)


def test_a_foreign_best_checkpoint_does_not_get_its_code_imported(tmp_path):
    class KeepFirst(xdl.Hook):
        def after_step(self, step):
            return xdl.Requests.KEEP_AS_BEST if step.step == 1 else None

    (tmp_path / "foreign.py").write_text(
        f"open({str(tmp_path / 'imported')!r}, 'w')\nfrom torch.nn import Identity\n"
    )
    model = xdl.Model(small_model(own={"type": "torch", "module": "foreign:Identity"}))
    model["layers"]["own"]["inputs"] = ["user_id"]
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    model["data"]["train"] = "rows.parquet"
    model.save(tmp_path / "model.toml")
    words = ["--model", "model.toml", "--output", "theirs", "--set", "train.max_steps=1"]
    succeed(tmp_path, "xdl-train", *words)
    (tmp_path / "imported").unlink()

    ours = train(small_model(), tmp_path / "ours", train=ROWS, hooks=[KeepFirst()])
    shutil.rmtree(ours.checkpoint)
    shutil.copytree(xdl.load(tmp_path / "theirs").checkpoint, ours.checkpoint)
    with pytest.raises(xdl.Error, match="a call of foreign:Identity that this model does not make"):
        train(small_model(), tmp_path / "ours", train=ROWS, test=clicks(100, seed=1))
    assert not (tmp_path / "imported").exists()


def test_the_callers_pytorch_keeps_its_threads(tmp_path):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    train(small_model(), tmp_path, {"train.backend": "torch"}, train=ROWS, threads=1)
    with concurrent.futures.ThreadPoolExecutor() as fresh:
        seen = [torch.get_num_threads(), fresh.submit(torch.get_num_threads).result()]
    torch.set_num_threads(before)
    assert seen == [3, 3]


def test_edited_code_neither_resumes_nor_scores_a_run(tmp_path):
    def write(activation, factor, remark=""):
        (tmp_path / "own.py").write_text(
            f"import torch{remark}\n"
            "class Layer(torch.nn.Linear):\n"
            f"    def forward(self, x): return torch.{activation}(super().forward(x))\n"
            f"def loss(logits, labels): return {factor} * (logits.sigmoid() - labels) ** 2\n"
        )

    pq.write_table(ROWS, tmp_path / "rows.parquet")
    layer = {"module": "own:Layer", "inputs": ["user_id"], "args": {"out_features": 4}}
    model = xdl.Model(small_model(own={"type": "torch"} | layer))
    model["data"]["train"] = "rows.parquet"
    model["tasks"]["clicked"]["loss_function"] = "own:loss"
    model.save(tmp_path / "model.toml")
    words = ["xdl-train", "--model", "model.toml", "--output", "run"]
    evaluate = ["xdl", "eval", "--checkpoint", "run", "--data", "rows.parquet", "--allow-code"]
    write("relu", 1)
    succeed(tmp_path, *words)

    write("sigmoid", 1)
    assert "layers.own.module: its code computes other" in run(tmp_path, *words).stderr
    assert "other values than when it was trained" in run(tmp_path, *evaluate).stderr
    write("relu", 1.5)
    assert "loss_function: its code computes other" in run(tmp_path, *words).stderr
    write("relu", 1, remark="  # A comment changes nothing.")
    succeed(tmp_path, *words, "--set", "train.epochs=3")


def test_a_random_constant_outside_the_state_is_refused(tmp_path):
    class Projection(torch.nn.Module):
        def __init__(self, in_features, is_kept):
            super().__init__()
            matrix = torch.tensor(np.random.default_rng().normal(size=(in_features, 4))).float()
            self.register_buffer("matrix", matrix, persistent=is_kept)

        def forward(self, x):
            return x @ self.matrix

    def model(is_kept):
        layer = {"module": Projection, "inputs": ["user_id"], "args": {"is_kept": is_kept}}
        return small_model(own={"type": "torch"} | layer)

    with pytest.raises(xdl.UsageError, match="other values each time that it is made"):
        train(model(False), tmp_path / "lost", train=ROWS)
    valid = clicks(500, seed=1)
    kept = train(model(True), tmp_path / "kept", train=ROWS, eval=valid)
    assert kept.evaluate(valid)["clicked"] == pytest.approx(kept.summary["eval"]["clicked"], 1e-5)
