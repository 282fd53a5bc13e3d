"""A trained model: its figures, its scores and its tables."""

import html
import json
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from xdl import _native
from xdl._data import Data, Path, Paths
from xdl._display import Quiet, choose_display
from xdl._engine import Call
from xdl._extras import require
from xdl._wishes import item_count, wishes_of
from xdl.errors import Error, UsageError
from xdl.model import Model

T = TypeVar("T")
Metrics: TypeAlias = dict[str, dict[str, float | None]]
"""Each task's metrics by name. One that the rows leave undefined is `None`."""

MOST_THREADS = 1024


def check_count(name: str, count: int | None) -> None:
    is_sound = isinstance(count, numbers.Integral) and 1 <= count <= MOST_THREADS
    if count is not None and not is_sound:
        raise UsageError(f"`{name}` is {count!r}, and must be from 1 to {MOST_THREADS}")


def load(
    path: Path,
    *,
    lookups: Mapping[str, Data] | None = None,
    allow_code: bool = False,
    threads: int | None = None,
) -> "Run":
    """Opens a run's folder, one checkpoint's, or an export. Weights are read at their first use.

    Args:
        path: A folder or a URL.
        lookups: Side tables by their lookups' names, to score with in place of the stored ones.
        allow_code: Lets scoring import the classes that the model's `torch` layers name. That runs
            their code, so allow it only for a checkpoint that you trust.
        threads: By default, the cores that this process may use.
    """
    return Run(path, lookups=lookups, allow_code=allow_code, threads=threads)


class Run:
    """What `xdl.train` and `xdl.load` return. Any number of threads may use one at once.

    It stays with the checkpoint that the run stood for when it was opened. It pickles as its path.
    """

    def __init__(
        self,
        path: Path,
        *,
        lookups: Mapping[str, Data] | None = None,
        allow_code: bool = False,
        threads: int | None = None,
    ) -> None:
        check_count("threads", threads)
        path = os.fspath(path)
        self.path: str = path if "://" in path else os.path.abspath(path)
        """The folder that was opened."""
        self._lookups = dict(lookups or {})
        self._paths = Paths()
        self._lookup_files = {
            name: self._paths.of(own, name) for name, own in self._lookups.items()
        }
        self._allow_code = allow_code
        self._threads = threads
        self._checkpoint = quietly(lambda: _native.Checkpoint(self.path))
        self._summary = self._checkpoint.read("summary.json")
        self._predictors: dict[tuple[str | None, float | None], _native.Predictor] = {}
        self._own_recommender: _native.Recommender | None = None

    @property
    def checkpoint(self) -> str:
        """The folder of the checkpoint that scores."""
        return self._checkpoint.path

    @property
    def model(self) -> Model:
        """The model that it was trained with, with every default filled in."""
        return Model.from_toml(self._checkpoint.model)

    @property
    def summary(self) -> dict[str, Any]:
        """The run's `summary.json`: steps, speed, and the metrics under `eval` and `test`."""
        if self._summary is None:
            help = "only a run's own folder has one, once the run has ended"
            raise Error(f"{self.path} has no summary\n  help: {help}")
        return json.loads(self._summary)

    def predict(
        self, data: Data, *, keep: str | Sequence[str] = (), layer: str | None = None
    ) -> pa.Table:
        """Scores each row, in order. The table has a column named after each task.

        Args:
            data: Rows with the raw columns that training read.
            keep: Columns of `data` to copy beside the scores.
            layer: Gives this layer's values in place of the scores.
        """
        kept = [keep] if isinstance(keep, str) else list(keep)
        paths = Paths()
        files = paths.of(data, "data")
        call = Call(choose_display(quiet=False))
        return call.run(lambda: self._predictor(layer, None).predict(files, kept, call.progress))

    def recommend(
        self,
        data: Data,
        *,
        top: int = 10,
        keep: str | Sequence[str] = (),
        keep_seen: bool | None = None,
        exclude: Iterable[Any] | None = None,
        filter: Mapping[str, Any] | None = None,
        items: Data | None = None,
        rank: "Run | Path | None" = None,
        rank_task: str | None = None,
        candidates: int | None = None,
    ) -> pa.Table:
        """Each row's best items, in order. The table has the lists `items` and `scores`.

        Args:
            data: Rows that each have a history or a user's id.
            top: How many items each row gets.
            keep: Columns of `data` to copy beside the lists.
            keep_seen: Whether what a user has seen may be recommended. By default as the task says.
            exclude: Items that no row gets.
            filter: For columns of the items, the value or the values that are allowed.
            items: A table of the items to offer, in place of the run's. The weights are then loaded
                anew for this call.
            rank: A ranking model, which orders the best candidates. A `Run` is loaded only once.
            rank_task: Its task, if it has several.
            candidates: How many items it gets for each row. By default 200.
        """
        wishes = wishes_of(top, keep_seen, exclude, filter)
        if rank is None and (rank_task is not None or candidates is not None):
            help = "name its run with `rank`"
            raise UsageError(f"`rank_task` and `candidates` need a ranking model\n  help: {help}")
        count = None if candidates is None else item_count("candidates", candidates)
        if rank is not None and not isinstance(rank, Run):
            rank = Run(rank, allow_code=self._allow_code, threads=self._threads)
        kept = [keep] if isinstance(keep, str) else list(keep)
        paths = Paths()
        files = paths.of(data, "data")
        item_files = paths.of(items, "items")
        call = Call(choose_display(quiet=False))

        def work() -> pa.Table:
            recommender = self._recommender(item_files)
            if rank is not None:
                recommender = recommender.ranked_by(rank._predictor(None, None), rank_task, count)
            return recommender.recommend(files, kept, wishes, call.progress)

        return call.run(work)

    def evaluate(self, data: Data, *, negatives_kept: float | None = None) -> Metrics:
        """Each task's metrics on labelled rows, as in `run.evaluate(test)["click"]["auc"]`.

        Args:
            data: Rows with the columns and the labels that training read.
            negatives_kept: The share of the negatives that `data` holds, if it is down-sampled.
        """
        if negatives_kept is not None and not 0 < negatives_kept <= 1:
            raise UsageError("`negatives_kept` must be above 0 and up to 1, such as 0.1")
        paths = Paths()
        files = paths.of(data, "data")
        call = Call(choose_display(quiet=False))
        metrics = call.run(
            lambda: self._predictor(None, negatives_kept).evaluate(files, call.progress)
        )
        return json.loads(metrics)

    def table(self, name: str) -> pa.Table:
        """The embedding table that has this name, or that the feature of this name reads.

        Its columns are `id` and `embedding`, in rising order of id. An integer is its own id, and
        `xdl.ids` gives those of strings.
        """
        ids, values, dim = quietly(lambda: self._checkpoint.table(name))
        return pa.table({"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(values, dim)})

    def export_onnx(self, output: Path) -> None:
        """Writes the model as ONNX, as `xdl export --format onnx` does."""
        require("onnx", "`export_onnx`")
        from xdl._torch.export import export

        choose_display(quiet=False).say(export(self._checkpoint, output, self._allow_code))

    def _predictor(self, layer: str | None, negatives_kept: float | None) -> _native.Predictor:
        key = (layer, negatives_kept)
        if key not in self._predictors:
            self._predictors.setdefault(key, self._load(*key, items=[]))
        return self._predictors[key]

    def _load(self, layer: str | None, kept: float | None, items: list[str]) -> _native.Predictor:
        lookups = self._lookup_files
        return _native.Predictor(
            self._checkpoint, layer, kept, lookups, items, self._allow_code, self._threads
        )

    def _recommender(self, items: list[str]) -> _native.Recommender:
        if items:
            return _native.Recommender(self._load(None, None, items))
        if self._own_recommender is None:
            self._own_recommender = _native.Recommender(self._predictor(None, None))
        return self._own_recommender

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self.checkpoint, self._lookups, self._allow_code, self._threads, self._summary)
        return unpickle, state

    def __repr__(self) -> str:
        return f"<xdl.Run {self.path!r} at step {self._checkpoint.step}>"

    def _repr_html_(self) -> str | None:
        """The run's report. The frame keeps its styles apart from the notebook's."""
        report = self._checkpoint.read("report.html")
        if report is None:
            return None
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(report)}"></iframe>'


def quietly(work: Callable[[], T]) -> T:
    return Call(Quiet()).run(work)


def unpickle(
    path: str, lookups: dict[str, Data], allow_code: bool, threads: int | None, summary: str | None
) -> Run:
    run = Run(path, lookups=lookups, allow_code=allow_code, threads=threads)
    run._summary = summary
    return run
