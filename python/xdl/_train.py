"""`xdl.train`."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from xdl import _native
from xdl._bridge import HookBridge, bridges_to
from xdl._data import Data, Path, Paths
from xdl._display import choose_display
from xdl._engine import Call, first_ctrl_c
from xdl.errors import Error, HeldBackError, UsageError
from xdl.model import Model, override, to_toml
from xdl.run import Run, check_count


def train(
    model: Mapping[str, Any] | Path,
    *,
    train: Data | None = None,
    eval: Data | None = None,
    test: Data | None = None,
    lookups: Mapping[str, Data] | None = None,
    output: Path | None = None,
    set: Mapping[str, Any] | None = None,
    init_from: Run | Path | None = None,
    hooks: Iterable[Any] = (),
    workers: int = 1,
    threads: int | None = None,
    quiet: bool = False,
) -> Run:
    """Trains a model in this process, as `xdl-train` does, and returns the finished run.

    Ctrl-C saves a checkpoint and then raises `KeyboardInterrupt`. After that or a crash, the same
    call resumes, if it names an `output`. Other Python threads go on meanwhile. A warm start whose
    result the gate holds back raises `HeldBackError`.

    Args:
        model: A mapping such as `xdl.init` gives, or the path of a model file.
        train: The rows to train on, in place of the model's `data.train`.
        eval: The rows to evaluate, stop and calibrate on, in place of `data.eval` or a holdout.
        test: The rows that are scored once, at the end.
        lookups: Side tables by their lookups' names, each in place of that one's `path`.
        output: The run's folder or URL. By default `runs/NAME-1`, or the next free number.
        set: Replaces keys of the model, as in `{"train.epochs": 2}`.
        init_from: A finished run whose weights this one starts from.
        hooks: Objects that watch the run. See `xdl.Hook`.
        workers: Threads that each train on a batch of their own, and on a GPU of their own.
        threads: By default, the cores that this process may use.
        quiet: Shows no progress. Warnings still go to the logger `xdl`.
    """
    check_count("workers", workers)
    check_count("threads", threads)
    paths = Paths()
    # The model may name frames that `xdl.init` has seen.
    _native.Frame.forget_edited()
    overrides = [override(key, value) for key, value in (set or {}).items()]
    for name, data in [("train", train), ("eval", eval), ("test", test)]:
        if data is not None:
            overrides.append(override(f"data.{name}", paths.of(data, name)))
    for name, data in (lookups or {}).items():
        overrides.append(override(f"lookups.{name}.path", paths.of(data, name)))
    if init_from is not None:
        origin = init_from.checkpoint if isinstance(init_from, Run) else init_from
        overrides.append(override("train.init_from", origin))

    path, text = model_file(model)
    training = _native.Training(path, text, overrides, output, threads, workers)
    call = Call(choose_display(quiet))
    bridges = bridges_to(list(hooks), call)
    status = "failed"
    run = None
    try:
        run = Run(attend(training, call, bridges), allow_code=True, threads=threads)
        status = "finished"
        return run
    except KeyboardInterrupt:
        training.interrupt()
        status = "interrupted"
        raise
    finally:
        for bridge in bridges:
            bridge.end(status, run)


def model_file(model: Mapping[str, Any] | Path) -> tuple[str, str | None]:
    """The name that errors give the model, and its text unless that is the file's."""
    if isinstance(model, Mapping):
        return "model", str(model) if isinstance(model, Model) else to_toml(model)
    if isinstance(model, str | os.PathLike):
        return os.fspath(model), None
    help = "give a mapping such as `xdl.init` returns, or the path of a model file"
    raise UsageError(f"the model is a {type(model).__name__}\n  help: {help}")


def attend(training: _native.Training, call: Call, bridges: list[HookBridge]) -> str:
    """Returns the folder of the finished run."""
    was_interrupted = False

    def interrupt() -> bool:
        nonlocal was_interrupted
        was_interrupted = True
        call.errands.put(lambda: call.display.say("stopping after a checkpoint"))
        return training.interrupt()

    bar = call.progress if call.display.has_bar else None
    try:
        with first_ctrl_c(interrupt):
            outcome = call.run(lambda: training.run(bridges, bar))
    except Error:
        if not any(bridge.error for bridge in bridges):
            raise
    for bridge in bridges:
        if bridge.error:
            raise bridge.error
    if outcome is None:
        raise KeyboardInterrupt
    for line in outcome["lines"]:
        call.display.say(line)
    if was_interrupted:
        step = json.loads(outcome["summary"])["steps"]
        advice = f"train again with output={outcome['output']!r} to resume"
        raise KeyboardInterrupt(f"stopped at step {step}; {advice}")
    gate = json.loads(outcome["summary"])["gate"]
    if gate and gate["verdict"] == "held":
        raise HeldBackError(outcome["lines"][-1])
    return outcome["output"]
