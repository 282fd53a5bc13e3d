"""Every file of models/, and the kinds of task, checked with numpy."""

import json
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import ROOT, run, succeed
from serving import serving

MOVIES = ROOT / "datasets/movielens"


def train(folder, model, output, *settings):
    flags = [setting if setting[0] == "-" else f"--set={setting}" for setting in settings]
    succeed(
        folder, "xdl-train", f"--model={ROOT}/models/{model}.toml", f"--output={output}", *flags
    )
    return json.loads((folder / output / "summary.json").read_text())


def predict(folder, checkpoint, data, *flags):
    scoring = [f"--checkpoint={checkpoint}", f"--data={data}", "--output=out.parquet"]
    succeed(folder, "xdl", "predict", *scoring, *flags)
    table = pq.read_table(folder / "out.parquet")
    return {name: np.array(table[name].to_pylist(), np.float32) for name in table.column_names}


def served(server, name, rows, shared=None):
    status, answer = server.ask(f"/v1/models/{name}:predict", {"instances": rows, "shared": shared})
    assert status == 200, answer
    rows = answer["predictions"]
    return {task: np.array([row[task] for row in rows], np.float32) for task in rows[0]}


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.stem)
def test_a_shipped_model_trains_resumes_in_a_cluster_predicts_and_serves(tmp_path, path):
    name, model = path.stem, tomllib.loads(path.read_text())
    test = pq.read_table(path.parent / model["data"]["eval"]).slice(0, 150)
    pq.write_table(test, tmp_path / "test.parquet")
    # A cosine would follow the run's length, which the resume changes.
    same = ["--workers=2", "data.eval=test.parquet", "optimizer.dense.schedule={type='constant'}"]
    servers = ["--servers=2"] if "server_towers" in model else []
    train(tmp_path, name, "whole", *same, *servers, "train.max_steps=6")
    train(tmp_path, name, "run", *same, *servers, "train.max_steps=3")
    assert train(tmp_path, name, "run", *same, "--servers=2", "train.max_steps=6")["steps"] == 6

    scores, whole = (predict(tmp_path, folder, "test.parquet") for folder in ("run", "whole"))
    assert scores.keys() == model["tasks"].keys()
    with serving(tmp_path / "run") as server:
        online = served(server, name, test.to_pylist())
    for task, values in scores.items():
        assert len(values) == 150 and values.std() > 0 and np.array_equal(online[task], values)
        assert "mode" in model["train"] or np.array_equal(whole[task], values)


def test_two_towers_fill_an_index_and_beat_popularity(tmp_path):
    metrics = train(tmp_path, "two-tower", "run")["eval"]["watched"]
    test = pq.read_table(MOVIES / "test.parquet")
    ids, first, own = np.unique(test["movie_id"], return_index=True, return_inverse=True)
    users = test.select(["user_id", "hist_movie_id"])
    pq.write_table(users, tmp_path / "users.parquet")
    pq.write_table(
        test.take(first).select(["movie_id", "genres", "year"]), tmp_path / "movies.parquet"
    )
    queries = predict(tmp_path, "run", "users.parquet", "--layer=user")["user"]
    index = predict(tmp_path, "run", "movies.parquet", "--layer=movie")["movie"]

    def recall(scores):
        best = np.argpartition(-scores, 50)[..., :50]
        return (best == own[:, None]).any(1).mean()

    scores = queries @ index.T
    assert abs(recall(scores) - metrics["recall@50"]) < 0.001
    watched = np.bincount(
        pq.read_table(MOVIES / "train.parquet")["movie_id"], minlength=ids[-1] + 1
    )
    assert metrics["recall@50"] > recall(watched[ids]) + 0.01
    paired = predict(tmp_path, "run", MOVIES / "test.parquet")["watched"]
    assert np.allclose(paired, scores[np.arange(len(own)), own], atol=1e-5)
    with serving(tmp_path / "run", "--layer=user") as server:
        assert np.array_equal(
            served(server, "two-tower", users[:9].to_pylist())["user"], queries[:9]
        )
    scoring = ["--checkpoint=run", "--data=users.parquet", "--output=out.parquet"]
    done = run(tmp_path, "xdl", "predict", *scoring, "--layer=users")
    assert done.returncode == 2 and "did you mean `user`" in done.stderr


def test_a_given_task_is_a_product_and_its_null_after_a_negative_is_0(tmp_path):
    table = pq.read_table(MOVIES / "train.parquet").slice(0, 5000)
    loved = pa.array(table["loved"].to_numpy(), mask=table["liked"].to_numpy() == 0)
    pq.write_table(table, tmp_path / "whole.parquet")
    pq.write_table(table.drop(["loved"]).append_column("loved", loved), tmp_path / "nulls.parquet")
    whole, nulls = (
        train(tmp_path, "esmm", n, f"data.train={n}.parquet") for n in ("whole", "nulls")
    )
    assert whole["eval"] == nulls["eval"] and nulls["null_labels"]["loved"] == 0
    scores = predict(tmp_path, "whole", "whole.parquet")
    logit = predict(tmp_path, "whole", "whole.parquet", "--layer=loved_if_liked")["loved_if_liked"]
    assert np.allclose(scores["loved"], scores["liked"] / (1 + np.exp(-logit)), atol=1e-6)


def test_negatives_kept_can_be_a_weight_on_the_negative_rows(tmp_path):
    table = pq.read_table(MOVIES / "train.parquet")
    is_positive = table["liked"].to_numpy() == 1
    table = table.append_column("weight", pa.array(np.where(is_positive, 1.0, 10.0)))
    kept = is_positive | (np.random.default_rng(0).random(len(table)) < 0.1)
    pq.write_table(table.filter(pa.array(kept)), tmp_path / "few.parquet")
    pq.write_table(table.filter(pa.array(kept))[::2], tmp_path / "fewer.parquet")

    def evaluation(name, *settings):
        return train(tmp_path, "deepctr", name, "data.train=few.parquet", *settings)["eval"][
            "click"
        ]

    undone = "data.negatives_kept={label='liked', train=0.1, correction='weights'}"
    plain, restored = evaluation("plain"), evaluation("restored", undone)
    full = train(tmp_path, "deepctr", "full")["eval"]["click"]
    # One seed on 45,000 rows. docs/models.md has the measured means, and the exact checks follow.
    assert plain["calibration"] > 1.5
    assert abs(restored["calibration"] / full["calibration"] - 1) < 0.1
    weight, few = "tasks.click.weight_column=weight", "data.eval=fewer.parquet"
    want = evaluation("weighted", weight, few)
    assert evaluation("both", undone, few, "data.negatives_kept.eval=0.1", "--servers=1") == want
    holdout = "data.holdout=0.2"
    assert evaluation("a", undone, holdout) == evaluation("b", weight, holdout)


@pytest.mark.parametrize("model", ["logistic", "din"])
def test_negatives_kept_restores_calibration_within_five_percent(tmp_path, model):
    """With no validation rows to fit on. These two are furthest off where the rows are weighted."""
    table = pq.read_table(MOVIES / "train.parquet")
    undone = "data.train=few.parquet", "data.negatives_kept={label='liked', train=0.1}"
    full, restored = [], []
    for draw in range(5):
        is_drawn = np.random.default_rng(draw).random(len(table)) < 0.1
        kept = table.filter(pa.array(is_drawn | (table["liked"].to_numpy() == 1)))
        pq.write_table(kept, tmp_path / "few.parquet")
        for name, found, settings in (("full", full, ()), ("restored", restored, undone)):
            summary = train(tmp_path, model, f"{name}-{draw}", f"seed={draw + 1}", *settings)
            found.append(summary["eval"]["click"]["calibration"])
    assert abs(np.mean(restored) / np.mean(full) - 1) < 0.05


@pytest.mark.parametrize("correction", ["offset", "weights"])
def test_negatives_kept_gives_the_true_rates_of_hard_and_soft_labels(tmp_path, correction):
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, 600_000)
    chance, size = np.array([0.02, 0.3, 0.2]), np.array([1, 1, 0.5])
    label = (rng.random(len(kind)) < chance[kind]) * size[kind]
    kept = (label > 0) | (rng.random(len(kind)) < 0.1)
    pq.write_table(pa.table({"kind": kind[kept], "label": label[kept]}), tmp_path / "few.parquet")
    pq.write_table(pa.table({"kind": [0, 1, 2]}), tmp_path / "kinds.parquet")
    (tmp_path / "model.toml").write_text(f"""
        data.train = "few.parquet"
        data.negatives_kept = {{ label = "label", train = 0.1, correction = "{correction}" }}
        sparse.kind = {{ dim = 1 }}
        layers.logit = {{ type = "sum", inputs = ["kind"] }}
        optimizer.sparse = {{ lr = 1, schedule = "cosine" }}
        train.epochs = 3
        tasks.t = {{}}
    """)
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")
    assert np.allclose(predict(tmp_path, "run", "kinds.parquet")["t"], chance * size, rtol=0.05)


def test_a_low_temperature_is_no_divergence(tmp_path):
    assert (
        train(tmp_path, "two-tower", "run", "tasks.watched.temperature=0.001", "train.max_steps=5")[
            "steps"
        ]
        == 5
    )


def test_a_layer_reads_a_null_in_a_paired_sequence_as_the_whole_model_does(tmp_path):
    rows = {"a": [[3, None, 9]], "b": [[1, 2, 3]], "label": [1]}
    pq.write_table(pa.table(rows), tmp_path / "rows.parquet")
    (tmp_path / "model.toml").write_text("""
        data.train = "rows.parquet"
        sparse = { a = { pool = "none" }, b = { pool = "none" } }
        layers.mean = { type = "pool", inputs = ["a"], pool = "mean" }
        layers.both = { type = "pool", inputs = ["a", "b"], pool = "mean" }
        layers.logit = { type = "sum", inputs = ["mean", "both"] }
        tasks.t.loss = "mse"
    """)
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")
    mean, both = (
        predict(tmp_path, "run", "rows.parquet", f"--layer={n}")[n] for n in ("mean", "both")
    )
    assert np.array_equal(mean, both[:, :16])
