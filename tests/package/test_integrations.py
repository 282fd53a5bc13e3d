"""MLflow, Optuna, scikit-learn, Spark and Jupyter, each the real thing."""

import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tomllib

import mlflow
import nbclient
import nbformat
import numpy as np
import optuna
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from common import MOVIELENS, ROOT, WHEEL_BIN, clicks, log_points, small_model, train
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xdl

ROWS = clicks(8000)
VALID = clicks(1000, seed=1)
X = ROWS.drop_columns("clicked").to_pandas()
Y = np.array(["no", "yes"])[ROWS["clicked"].to_numpy()]


def test_mlflow_gets_one_run_through_a_resume_or_logs_to_the_active_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    data = {"train": ROWS, "eval": VALID, "test": clicks(1000, seed=2)}
    for epochs in [1, 2]:
        logger = xdl.MLflowLogger("clicks")
        settings = {"train.epochs": epochs, "train.log_every_steps": 50}
        trained = train(small_model(), "runs/a", settings, hooks=[logger], **data)

    client = mlflow.MlflowClient()
    [logged] = client.search_runs([client.get_experiment_by_name("clicks").experiment_id])
    assert (logged.info.status, logged.info.run_name) == ("FINISHED", "a")
    assert logged.data.params["optimizer.dense.lr"] == "0.01"
    assert logged.data.metrics["test.clicked.auc"] == trained.summary["test"]["clicked"]["auc"]
    history = client.get_metric_history(logger.run_id, "train.loss.clicked")
    points = {point["step"]: point["loss"] for point in log_points(trained.path)}
    assert {own.step: own.value for own in history} == pytest.approx(points)
    evaluations = client.get_metric_history(logger.run_id, "eval.clicked.auc")
    assert sorted(own.step for own in evaluations) == [125, 250]
    assert {own.path for own in client.list_artifacts(logger.run_id)} == {
        "model.toml",
        "report.html",
    }

    with mlflow.start_run() as active:
        train(small_model(), "runs/b", hooks=[xdl.MLflowLogger()], **data)
        logged = client.get_run(active.info.run_id)
    assert logged.info.status == "RUNNING" and "final.clicked.auc" in logged.data.metrics


def test_the_optuna_example_prunes_and_finds_its_best_run(tmp_path):
    tune = runpy.run_path(ROOT / "examples/tune_with_optuna.py")["tune"]
    study = tune(xdl.init(ROWS, label="clicked", eval=VALID), tmp_path, trials=10)
    states = {trial.state for trial in study.trials}
    assert states == {optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED}
    best = xdl.load(study.best_trial.user_attrs["run"])
    assert best.model["optimizer"]["dense"]["lr"] == study.best_params["dense_lr"]
    assert best.evaluate(VALID)["click"]["logloss"] == pytest.approx(study.best_value)


def test_the_classifier_takes_raw_frames_in_cross_validation_and_searches():
    scores = cross_val_score(xdl.Classifier(), X, Y, cv=3, scoring="roc_auc", n_jobs=2)
    assert scores.min() > 0.78
    grid = {"set": [{"train.max_steps": 1}, {"train.epochs": 3}]}
    search = GridSearchCV(xdl.Classifier(), grid, cv=2, scoring="neg_log_loss").fit(X, Y)
    assert search.best_params_ == {"set": {"train.epochs": 3}}


def test_the_classifier_pickles_whole_and_goes_by_column_names():
    classifier = xdl.Classifier(random_state=3)
    with pytest.raises(NotFittedError):
        classifier.predict(X)
    shares = classifier.fit(X, Y).predict_proba(X)
    assert classifier.classes_.tolist() == ["no", "yes"] and classifier.score(X, Y) > 0.72
    assert shares[:, 1].mean() == pytest.approx((Y == "yes").mean(), abs=0.03)
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.predict_proba(X[X.columns[::-1]]), shares)
    np.testing.assert_array_equal(copy.predict_proba(pl.from_pandas(X)), shares)
    np.testing.assert_array_equal(clone(classifier).fit(X, Y).predict_proba(X), shares)

    weighted = clone(classifier).fit(X, Y, sample_weight=np.where(Y == "yes", 9, 1))
    assert weighted.predict_proba(X)[:, 1].mean() > shares[:, 1].mean() + 0.15
    own = xdl.Classifier(small_model()).fit(X, Y)
    assert own.model_["layers"]["logit"]["units"] == [16] and own.score(X, Y) > 0.7


def test_the_classifier_ends_pipelines_of_arrays_and_of_sparse_matrices():
    digits = load_digits()
    scaled = make_pipeline(StandardScaler(), xdl.Classifier())
    assert cross_val_score(scaled, digits.data, digits.target + 10, cv=3).mean() > 0.88
    encoded = make_pipeline(OneHotEncoder(handle_unknown="ignore"), xdl.Classifier())
    ids = X[["user_id", "item_id", "city"]]
    assert cross_val_score(encoded, ids, Y, cv=2, scoring="roc_auc").min() > 0.7


def test_the_spark_example_gives_the_scores_of_predict(tmp_path):
    trained = train(small_model(), tmp_path / "run", train=ROWS)
    rows = VALID.append_column("row", [np.arange(len(VALID))])
    pq.write_table(rows, tmp_path / "rows.parquet")
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "300",
    }
    flags = [f"--conf={key}={value}" for key, value in settings.items()]
    script = [ROOT / "examples/score_in_spark.py", "run", "rows.parquet", "scores", "row"]
    variables = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    variables["PATH"] = f"{WHEEL_BIN}:{os.environ['PATH']}"
    words = [WHEEL_BIN / "spark-submit", "--master", "local[2]", *flags, *script]
    subprocess.run(words, cwd=tmp_path, env=os.environ | variables, check=True, timeout=300)
    scores = pd.read_parquet(tmp_path / "scores").sort_values("row")["clicked"]
    np.testing.assert_array_equal(scores, trained.predict(rows)["clicked"])


def test_the_notebook_runs_outside_the_checkout_and_shows_a_bar_and_a_report(tmp_path):
    shutil.copytree(MOVIELENS, tmp_path / "datasets/movielens")
    (tmp_path / "examples").mkdir()
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    shown = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, cell_index):
            shown.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, cell, cell_index)

    Client(notebook, timeout=300).execute(cwd=tmp_path / "examples")
    assert any(page.startswith("<progress value=") for page in shown)
    assert any(page.startswith("<iframe") and "&lt;svg" in page for page in shown)
    results = [
        cell.outputs[-1]["data"]["text/plain"] for cell in notebook.cells if "outputs" in cell
    ]
    assert "logit" in tomllib.loads(results[1])["layers"]
    shown_auc = float(results[3].split("'auc': ")[1].split(",")[0])
    seen, test = (pd.read_parquet(MOVIELENS / f"{name}.parquet") for name in ["train", "test"])
    scores = xdl.load(tmp_path / "examples/runs/quickstart").predict(test)["click"]
    assert shown_auc == pytest.approx(roc_auc_score(test["liked"], scores), abs=1e-4)
    movie_means = test["movie_id"].map(seen.groupby("movie_id")["liked"].mean()).fillna(0.5)
    assert shown_auc > roc_auc_score(test["liked"], movie_means)
    assert float(results[-1].removeprefix("np.float32(").rstrip(")")) < 1e-5
