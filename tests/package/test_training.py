"""`xdl.train` among Python's threads, signals, terminals and exceptions, and its hooks."""

import multiprocessing
import os
import pty
import re
import signal
import subprocess
import sys
import threading

import pytest
from common import (
    ROOT,
    assert_same_weights,
    clicks,
    eventually,
    log_points,
    losses,
    run,
    small_model,
    train,
)

import xdl

ROWS = clicks(3000)
VALID = clicks(500, seed=1)


class Recorder(xdl.Hook):
    def __init__(self):
        self.steps = []
        self.evaluations = []
        self.threads = set()

    def begin(self, start):
        self.start = start

    def after_step(self, step):
        self.steps.append(step)
        self.threads.add(threading.current_thread())

    def after_evaluation(self, step, metrics):
        self.evaluations.append((step, metrics))

    def state(self):
        return {"seen": len(self.steps)}

    def end(self, status, run):
        self.ending = (status, run)


class At:
    """A hook that is no subclass."""

    def __init__(self, step, act):
        self.step = step
        self.act = act

    def after_step(self, step):
        return self.act() if step.step == self.step else None


def test_a_hook_sees_each_step_on_the_calling_thread_and_keeps_its_state(tmp_path):
    hook = Recorder()
    trained = train(small_model(), tmp_path, train=ROWS, eval=VALID, hooks=[hook], workers=2)
    assert [step.losses["clicked"] for step in hook.steps] == pytest.approx(losses(trained))
    assert (hook.start.step, hook.start.total_steps, hook.start.state) == (0, 24, None)
    assert hook.start.model["data"]["batch_size"] == 64
    assert hook.evaluations == [(24, trained.summary["eval"])]
    assert hook.threads == {threading.current_thread()}
    assert hook.ending == ("finished", trained)

    later = Recorder()
    train(small_model(), tmp_path, {"train.epochs": 2}, train=ROWS, eval=VALID, hooks=[later])
    assert (later.start.step, later.start.state) == (24, {"seen": 24})


def test_requests_are_met(tmp_path):
    best = At(10, lambda: xdl.Requests.EVALUATE | xdl.Requests.KEEP_AS_BEST)
    stop = At(20, lambda: xdl.Requests.STOP)
    summary = train(small_model(), tmp_path, train=ROWS, eval=VALID, hooks=[best, stop]).summary
    assert (summary["steps"], summary["best_step"], summary["stopped_early"]) == (20, 10, True)


def test_a_hooks_exception_comes_back_after_a_checkpoint(tmp_path):
    recorder = Recorder()
    with pytest.raises(ZeroDivisionError):
        train(small_model(), tmp_path / "run", train=ROWS, hooks=[recorder, At(7, lambda: 1 / 0)])
    assert recorder.ending == ("failed", None)
    assert xdl.load(tmp_path / "run").summary["steps"] == 7
    resumed = train(small_model(), tmp_path / "run", train=ROWS)
    assert_same_weights(resumed, train(small_model(), tmp_path / "whole", train=ROWS))

    with pytest.raises(xdl.UsageError, match="has returned True"):
        train(small_model(), tmp_path / "odd", train=ROWS, hooks=[At(1, lambda: True)])
    with pytest.raises(xdl.UsageError, match="is no hook"):
        train(small_model(), tmp_path / "odd", train=ROWS, hooks=[Recorder])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_ctrl_c_saves_and_the_same_call_resumes(backend, tmp_path):
    settings = {"train.backend": backend, "train.epochs": 3}
    ctrl_c = At(9, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="stopped at step"):
        train(small_model(), tmp_path / "run", settings, train=ROWS, hooks=[ctrl_c])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    summary = xdl.load(tmp_path / "run").summary
    assert summary["status"] == "interrupted" and 9 <= summary["steps"] <= 11

    resumed = train(small_model(), tmp_path / "run", settings, train=ROWS)
    assert_same_weights(resumed, train(small_model(), tmp_path / "whole", settings, train=ROWS))


def test_other_threads_go_on_while_it_trains(tmp_path):
    """The run has no end of its own. Only a Python thread that gets the GIL can stop it."""

    def interrupt_once_it_trains():
        eventually(lambda: (tmp_path / "metrics.jsonl").exists() and log_points(tmp_path))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_once_it_trains, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        train(small_model(), tmp_path, {"train.epochs": 10**9}, train=ROWS)
    assert xdl.load(tmp_path).summary["steps"] > 0


def test_a_mistake_has_the_command_lines_words(tmp_path):
    model = ROOT / "models/din.toml"
    told = run(tmp_path, "xdl-train", "--model", model, "--set", "train.epoch=2").stderr
    with pytest.raises(xdl.UsageError) as raised:
        xdl.train(model, set={"train.epoch": 2})
    assert f"error: {raised.value}\n" == told
    with pytest.raises(xdl.UsageError, match="`workers` is 0"):
        xdl.train(model, workers=0)
    with pytest.raises(xdl.Error, match="nowhere"):
        xdl.load(tmp_path / "nowhere")


def test_a_terminal_gets_a_bar_and_a_log_file_gets_lines(tmp_path):
    code = (
        "import sys, time, xdl\n"
        "class Slow:\n"
        "    def after_step(self, step): time.sleep(0.02)\n"
        "xdl.train(sys.argv[1], set={'train.max_steps': 50}, hooks=[Slow()])"
    )
    words = [sys.executable, "-c", code, ROOT / "models/logistic.toml"]
    logged = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True).stderr
    assert b"step 50/50" in logged and b"finished after 50 steps" in logged and b"\r" not in logged

    ours, theirs = pty.openpty()
    subprocess.run(words, cwd=tmp_path, stderr=theirs, check=True, timeout=120)
    assert re.search(rb"\r\[#+ *\] step \d+/50", os.read(ours, 1 << 16))


def predict_in_child(trained, answers):
    try:
        answers.put(trained.predict(VALID).num_rows)
    except xdl.Error as error:
        answers.put(str(error))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_scores_or_says_why_it_cannot(method, tmp_path):
    context = multiprocessing.get_context(method)
    answers = context.Queue()
    trained = train(small_model(), tmp_path, train=ROWS)
    context.Process(target=predict_in_child, args=(trained, answers), daemon=True).start()
    answer = answers.get(timeout=60)
    assert answer == 500 if method == "spawn" else "was forked" in answer


def test_importing_and_scoring_need_no_extra(tmp_path):
    trained = train(small_model(), tmp_path, {"train.backend": "torch"}, train=ROWS)
    code = (
        "import sys; sys.modules.update(torch=None, sklearn=None, onnx=None)\n"
        "from xdl import *\n"
        "run = load(sys.argv[1])\n"
        "row = dict(user_id=[1], item_id=[1], city=['a'], price=[1], hist_item_id=[[]])\n"
        "print(run.predict(row))\n"
        "run.export_onnx('model.onnx')"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, trained.path], capture_output=True, text=True
    )
    assert "clicked: float" in done.stdout
    assert "pip install 'xdl-train[onnx]'" in done.stderr


def test_a_hook_that_raises_keeps_its_state(tmp_path):
    class Counter(xdl.Hook):
        def begin(self, start):
            self.first = self.count = start.state or 0

        def after_step(self, step):
            self.count += 1
            if step.step == 7:
                raise ZeroDivisionError

        def state(self):
            return self.count

    with pytest.raises(ZeroDivisionError):
        train(small_model(), tmp_path, train=ROWS, hooks=[Counter()])
    counter = Counter()
    steps = train(small_model(), tmp_path, train=ROWS, hooks=[counter]).summary["steps"]
    assert (counter.first, counter.count) == (7, steps)


def test_a_warm_start_that_is_held_back_raises_and_stands_for_its_origin(tmp_path):
    model = small_model()
    monday = train(model, tmp_path / "monday", train=clicks(4000))
    sound = clicks(1000, seed=1)
    zeroed = sound.drop(["clicked"]).append_column("clicked", [[0] * len(sound)])
    with pytest.raises(xdl.HeldBackError, match="the mean label was 0.0000"):
        train(model, tmp_path / "tuesday", train=zeroed, init_from=monday)
    assert xdl.load(tmp_path / "tuesday").checkpoint == monday.checkpoint
