"""Objects that watch a run, and may ask it to evaluate, save or stop."""

import enum
from dataclasses import dataclass
from typing import Any

from xdl.model import Model
from xdl.run import Metrics, Run


class Requests(enum.Flag):
    """What a hook may return. Combine them with `|`. One worker meets them before its next step."""

    SAVE = enum.auto()
    EVALUATE = enum.auto()
    STOP = enum.auto()
    """Evaluate, save and finish."""
    KEEP_AS_BEST = enum.auto()
    """Save, and make this the checkpoint that the finished run stands for."""


@dataclass(frozen=True)
class Start:
    """Where training begins."""

    step: int
    """The steps that have been taken already."""
    total_steps: int | None
    state: Any
    """What the hook's `state` returned for the checkpoint that the run goes on from."""
    model: Model
    """With every default filled in."""
    output: str


@dataclass(frozen=True)
class Step:
    """A step that has been committed."""

    step: int
    """The steps so far, this one included."""
    epoch: int
    """From 0."""
    ends_epoch: bool
    samples: int
    total_samples: int
    losses: dict[str, float]
    """Each task's mean loss, and each layer's `aux_loss`."""
    train_seconds: float
    is_log_point: bool
    """Whether `metrics.jsonl` has a line for it."""
    gradient_norm: float | None
    """At a log point."""
    running: Metrics | None
    """At a log point of a run that follows its data."""


class Hook:
    """Override the methods that you need. Any object that has some of them will do.

    They run on the thread that called `xdl.train`. An exception in one ends the run after a last
    checkpoint, and `xdl.train` then raises it.
    """

    def begin(self, start: Start) -> None:
        """Called before the first step, also when a run is resumed."""

    def after_step(self, step: Step) -> Requests | None:
        """Called after every step."""
        return None

    def after_evaluation(self, step: int, metrics: Metrics) -> Requests | None:
        """Called with each task's metrics on the evaluation rows."""
        return None

    def state(self) -> Any:
        """What `begin` should get back after a resume, as a value that fits JSON.

        Checkpoints keep it under the hook's attribute `name`, or else under its class's name.
        """
        return None

    def end(self, status: str, run: Run | None) -> None:
        """Called last, if `begin` was. A `run` comes with the status `finished`, and none with
        `interrupted` or `failed`."""
