"""Runs the engine on a thread of its own, while the calling thread attends to it.

The calling thread shows progress, hears Ctrl-C, and runs the hooks. So hooks see its thread-local
state, such as MLflow's active run, and a notebook shows all output under the right cell.
"""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

from xdl import _native
from xdl._display import Display
from xdl.errors import Error

T = TypeVar("T")
TICK_SECONDS = 0.2


@cache
def engine_process() -> int:
    _native.start_logging()
    return os.getpid()


def start_engine() -> None:
    """A forked process has none of the engine's threads, and would wait for them for ever."""
    if engine_process() != os.getpid():
        help = 'start processes with multiprocessing.get_context("spawn"), or use xdl only after'
        raise Error(f"this process was forked from one that had used xdl\n  help: {help} the fork")


def settle(future: "Future[T]", work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


@contextlib.contextmanager
def keeping_torch_threads() -> Iterator[None]:
    """The back end sets PyTorch's number of threads, which the caller's own code shares."""
    # Neither module is imported here, and another thread may be halfway through importing one.
    get_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    before = get_threads() if get_threads else None
    try:
        yield
    finally:
        usual = getattr(sys.modules.get("xdl._torch.entry"), "USUAL_THREADS", None)
        if usual:
            sys.modules["torch"].set_num_threads(before or usual)


class Call:
    """One call into the engine."""

    def __init__(self, display: Display) -> None:
        start_engine()
        self.display = display
        self.progress = _native.Progress()
        self.errands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.is_attended = True

    def on_calling_thread(self, work: Callable[[], T]) -> T:
        """For the engine's threads."""
        future: Future[T] = Future()
        self.errands.put(lambda: settle(future, work))
        while self.is_attended:
            with contextlib.suppress(TimeoutError):
                future.exception(TICK_SECONDS)
                break
        if not future.done():
            raise Error("the call was interrupted")
        return future.result()

    @keeping_torch_threads()
    def run(self, work: Callable[[], T]) -> T:
        """A KeyboardInterrupt comes through at once, and leaves `work` to end by itself."""
        future: Future[T] = Future()
        future.add_done_callback(lambda _: self.errands.put(lambda: None))
        threading.Thread(target=settle, args=(future, work), name="xdl", daemon=True).start()
        next_tick = time.monotonic() + TICK_SECONDS
        try:
            while not future.done():
                with contextlib.suppress(queue.Empty):
                    self.errands.get(timeout=TICK_SECONDS)()
                self.show_messages()
                if time.monotonic() >= next_tick:
                    self.show_progress()
                    next_tick = time.monotonic() + TICK_SECONDS
        finally:
            self.is_attended = False
            self.show_messages()
            self.display.clear()
        error = future.exception()
        if isinstance(error, Error):
            # The way from the other thread says nothing to the user.
            raise error.with_traceback(None)
        return future.result()

    def show_messages(self) -> None:
        for message, is_warning in _native.take_messages():
            if is_warning:
                self.display.warn(message)
            else:
                self.display.say(message)

    def show_progress(self) -> None:
        if reading := self.progress.read():
            self.display.show(*reading)
        else:
            self.display.clear()


@contextlib.contextmanager
def first_ctrl_c(handle: Callable[[], bool]) -> Iterator[None]:
    """Has `handle` take the first Ctrl-C. Python raises if it returns false, and at the next."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def handler(number: int, frame: Any) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if not handle():
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
