"""A hook that logs a run to MLflow."""

import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from xdl.hooks import Hook, Start, Step
from xdl.run import Metrics, Run

STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
# These sections are what runs are compared by. The whole model is an artifact.
PARAMETER_SECTIONS = ["name", "seed", "data", "tables", "layers", "tasks", "optimizer", "train"]
MOST_VALUE_CHARACTERS = 500


class MLflowLogger(Hook):
    """Logs the model's keys, each log point and evaluation, the test metrics and the report.

    It logs to MLflow's active run if there is one. Otherwise it makes a run, and a training that is
    resumed goes on in that same run.

    Args:
        experiment: The experiment of a run that it makes. By default the model's `name`.
        run_name: That run's name. By default the name of the training's folder.
        tracking_uri: By default MLflow's own setting.
    """

    name = "mlflow"

    def __init__(
        self,
        experiment: str | None = None,
        *,
        run_name: str | None = None,
        tracking_uri: str | None = None,
    ) -> None:
        import mlflow

        self.client = mlflow.MlflowClient(tracking_uri)
        self.experiment = experiment
        self.run_name = run_name
        self.run_id = ""
        """The MLflow run that it logs to, once training has begun."""
        self._owns_run = False
        self._unlogged: list[Step] = []

    def begin(self, start: Start) -> None:
        import mlflow
        from mlflow.entities import Param

        self._unlogged = []
        active = mlflow.active_run()
        self._owns_run = active is None
        if active:
            self.run_id = active.info.run_id
        else:
            self.run_id = self._resumed_run(start.state) or self._new_run(start)
        # MLflow refuses to change a parameter, and a resumed run may have more epochs.
        known = self.client.get_run(self.run_id).data.params
        sections = {name: start.model[name] for name in PARAMETER_SECTIONS if name in start.model}
        parameters = {allowed(key): str(value) for key, value in flattened(sections)}
        new = [
            Param(key, value[:MOST_VALUE_CHARACTERS])
            for key, value in parameters.items()
            if key not in known
        ]
        self.client.log_batch(self.run_id, params=new)
        self.client.log_text(self.run_id, str(start.model), "model.toml")

    def after_step(self, step: Step) -> None:
        self._unlogged.append(step)
        if step.is_log_point:
            losses = mean_losses(self._unlogged)
            self._unlogged = []
            figures = {"loss": losses, "gradient_norm": step.gradient_norm}
            self._log({"train": figures, "running": step.running or {}}, step.step)

    def after_evaluation(self, step: int, metrics: Metrics) -> None:
        self._log({"eval": metrics}, step)

    def state(self) -> str | None:
        return self.run_id if self._owns_run else None

    def end(self, status: str, run: Run | None) -> None:
        if not self.run_id:
            return
        if run:
            summary = run.summary
            figures = {"final": summary["eval"], "test": summary["test"]}
            figures["samples_per_second"] = summary["samples_per_second"]
            self._log(figures, summary["steps"])
            self.client.set_tag(self.run_id, "xdl.checkpoint", run.checkpoint)
            if report := run._checkpoint.read("report.html"):
                self.client.log_text(self.run_id, report, "report.html")
        if self._owns_run:
            self.client.set_terminated(self.run_id, STATUSES[status])

    def _resumed_run(self, run_id: str | None) -> str | None:
        """`None` also if the run has been deleted, or was on another tracking server."""
        from mlflow.exceptions import MlflowException

        if run_id is None:
            return None
        try:
            info = self.client.get_run(run_id).info
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if info.lifecycle_stage != "active":
            return None
        self.client.update_run(run_id, status="RUNNING")
        return run_id

    def _new_run(self, start: Start) -> str:
        name = self.experiment or start.model["name"]
        known = self.client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self.client.create_experiment(name)
        run = self.client.create_run(experiment, run_name=self.run_name or Path(start.output).name)
        return run.info.run_id

    def _log(self, figures: Mapping[str, Any], step: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        given = [(key, value) for key, value in flattened(figures) if value is not None]
        metrics = [Metric(allowed(key), value, now, step) for key, value in given]
        self.client.log_batch(self.run_id, metrics=metrics)


def mean_losses(steps: list[Step]) -> dict[str, float]:
    """Over their samples, as in `metrics.jsonl`."""
    samples = max(sum(step.samples for step in steps), 1)
    names = steps[0].losses
    return {name: sum(own.losses[name] * own.samples for own in steps) / samples for name in names}


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def allowed(key: str) -> str:
    """The key in the characters that MLflow allows."""
    return re.sub(r"[^\w. -]", "_", key.replace("@", "_at_"))[:250]
