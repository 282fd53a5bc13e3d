"""Shows the engine's progress: as a bar in a terminal or a notebook, and as lines elsewhere."""

import html
import logging
import shutil
import sys
from typing import Any

LOG = logging.getLogger("xdl")
BAR_WIDTH = 20


class Display:
    """For output that is kept, such as a log file. It has no bar."""

    has_bar = False

    def say(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def warn(self, line: str) -> None:
        self.clear()
        LOG.warning("warning: %s", line)

    def show(self, done: int, total: int | None, line: str) -> None:
        pass

    def clear(self) -> None:
        pass


class Quiet(Display):
    def say(self, line: str) -> None:
        pass


class Terminal(Display):
    has_bar = True

    def __init__(self) -> None:
        self.is_shown = False

    def say(self, line: str) -> None:
        self.clear()
        super().say(line)

    def show(self, done: int, total: int | None, line: str) -> None:
        if total:
            filled = BAR_WIDTH * min(done, total) // total
            line = f"[{'#' * filled:{BAR_WIDTH}}] {line or f'{done / total:.0%}'}"
        columns = shutil.get_terminal_size().columns
        print(f"\r{line[: columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
        self.is_shown = True

    def clear(self) -> None:
        if self.is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self.is_shown = False


class Notebook(Display):
    """One HTML element that is updated in place, which needs no widget extension."""

    has_bar = True

    def __init__(self) -> None:
        self.handle: Any = None

    def say(self, line: str) -> None:
        print(line, flush=True)

    def show(self, done: int, total: int | None, line: str) -> None:
        extent = f' value="{done}" max="{total}"' if total else ""
        bar = f"<progress{extent}></progress> <code>{html.escape(line)}</code>"
        self.publish({"text/html": bar, "text/plain": line})

    def clear(self) -> None:
        if self.handle is not None:
            self.publish({"text/html": "", "text/plain": ""})

    def publish(self, content: dict[str, str]) -> None:
        from IPython.display import display

        if self.handle is None:
            self.handle = display(content, raw=True, display_id=True)
        else:
            self.handle.update(content, raw=True)


def choose_display(quiet: bool) -> Display:
    if quiet:
        return Quiet()
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return Notebook()
    return Terminal() if sys.stderr and sys.stderr.isatty() else Display()
