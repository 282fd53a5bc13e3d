"""`xdl.Classifier`, for scikit-learn's pipelines, cross-validation and searches."""

import pathlib
import tempfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from xdl._data import stream_of
from xdl._prepare import init
from xdl._train import train
from xdl.errors import UsageError
from xdl.model import Model
from xdl.run import Run

LABEL = "xdl_label"
WEIGHT = "xdl_weight"


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier that `xdl.init` designs for the columns of `X`, and `xdl.train` trains.

    `X` may be a frame with raw ids, strings, lists and nulls, so it needs no encoder. An array's
    columns are named `x0`, `x1` and so on. A sparse matrix is one feature `x` of weighted ids.
    The fitted weights are in the object, so it pickles whole.

    Args:
        model: A model with one task, in place of the one that `xdl.init` would write.
        arch: As for `xdl.init`.
        keep: As for `xdl.init`.
        set: Replaces keys of the model, as in `{"train.epochs": 2}`.
        random_state: Seeds first weights and shuffling. By default the model's `seed` does.
        threads: By default, the cores that this process may use.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: The model that was trained, with every default filled in.
        summary_: The summary of its run.
    """

    def __init__(
        self,
        model: Mapping[str, Any] | None = None,
        *,
        arch: str | None = None,
        keep: tuple[str, ...] | list[str] = (),
        set: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        threads: int | None = None,
    ) -> None:
        self.model = model
        self.arch = arch
        self.keep = keep
        self.set = set
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains from the start. Part of the rows is held out, to stop and to calibrate on."""
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise UsageError("`y` has one class, and two or more are needed")
        rows = self._table(X, is_fitting=True)
        check_consistent_length(range(rows.num_rows), classes, sample_weight)
        rows = rows.append_column(LABEL, pa.array(classes))

        model = self._model_for(rows)
        if sample_weight is not None:
            weights = np.asarray(sample_weight, np.float64)
            rows = rows.append_column(WEIGHT, pa.array(weights / weights.mean()))
            only_task(model)["weight_column"] = WEIGHT
        if self.random_state is not None:
            model["seed"] = check_random_state(self.random_state).randint(2**31)
        with tempfile.TemporaryDirectory() as folder:
            run = train(
                model,
                train=rows,
                output=f"{folder}/run",
                set=self.set,
                threads=self.threads,
                quiet=True,
            )
            run._checkpoint.export(f"{folder}/export")
            self._files = read_files(pathlib.Path(folder, "export"))
        self.model_ = run.model
        self.summary_ = run.summary
        self._run: Run | None = None
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`."""
        check_is_fitted(self, "model_")
        [scores] = self._loaded().predict(self._table(X, is_fitting=False)).columns
        if pa.types.is_floating(scores.type):
            positive = scores.to_numpy().astype(np.float64)
            return np.column_stack([1 - positive, positive])
        shares = scores.combine_chunks().flatten().to_numpy().astype(np.float64)
        shares = shares.reshape(-1, len(self.classes_))
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _model_for(self, rows: pa.Table) -> Model:
        if self.model is None:
            model = init(rows, label=LABEL, arch=self.arch, keep=self.keep)
        elif self.arch or self.keep:
            raise UsageError(
                "`arch` and `keep` are for `xdl.init`\n  help: leave them or `model` out"
            )
        else:
            model = Model(self.model).copy()
            # Its own evaluation rows may be among those that a cross-validation tests on.
            data = model.setdefault("data", {})
            data.pop("test", None)
            if data.pop("eval", None):
                data["holdout"] = 0.1
        task = only_task(model)
        task |= {"label": LABEL, "positive": None, "negative": None}
        loss = task.get("loss", "logistic")
        if loss != "softmax" and (loss != "logistic" or len(self.classes_) > 2):
            cause = f"`y` has {len(self.classes_)} classes, and the model's loss is {loss}"
            help = 'give a `model` with `loss = "softmax"`, and one output for each class'
            raise UsageError(f"{cause}\n  help: {help}")
        return model

    def _table(self, X: Any, is_fitting: bool) -> pa.Table:
        has_names = hasattr(X, "columns") or isinstance(X, Mapping)
        has_names = has_names and all(isinstance(name, str) for name in column_names(X))
        if has_names:
            rows = pa.table(stream_of(X, "X")).select(list(column_names(X)))
            if is_fitting:
                self.feature_names_in_ = np.array(rows.column_names, dtype=object)
                self.n_features_in_ = rows.num_columns
            return rows
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        if is_fitting:
            self.n_features_in_ = X.shape[1]
            if hasattr(self, "feature_names_in_"):
                del self.feature_names_in_
        elif X.shape[1] != self.n_features_in_:
            expected = f"Classifier is expecting {self.n_features_in_} features as input"
            raise UsageError(f"X has {X.shape[1]} features, but {expected}.")
        if sparse.issparse(X):
            ids = X.indices.astype(np.int64)
            return pa.table({"x": pa.MapArray.from_arrays(X.indptr, ids, X.data.astype("f4"))})
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])])
        return pa.table([pa.array(column, from_pandas=True) for column in X.T], names=list(names))

    def _loaded(self) -> Run:
        if self._run is None:
            with tempfile.TemporaryDirectory() as folder:
                write_files(pathlib.Path(folder), self._files)
                # Whoever unpickles the classifier has trusted it with more than an import.
                run = Run(folder, allow_code=True, threads=self.threads)
                run._predictor(None, None)
            self._run = run
        return self._run

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"_run": None} if "_run" in vars(self) else {})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags


def column_names(frame: Any) -> Any:
    """A pandas frame's index is not among them."""
    if isinstance(frame, Mapping):
        return frame.keys()
    return frame.column_names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns


def only_task(model: Model) -> dict[str, Any]:
    tasks = list(model.get("tasks", {}).values())
    if len(tasks) != 1:
        raise UsageError(f"the model has {len(tasks)} tasks, and a classifier needs one")
    return tasks[0]


def read_files(folder: pathlib.Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def write_files(folder: pathlib.Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
