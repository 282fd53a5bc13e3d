"""Carries the engine's calls to one of the user's hooks, and its answers back."""

import json
from typing import Any

from xdl._engine import Call
from xdl.errors import Error, UsageError
from xdl.hooks import Hook, Requests, Start, Step
from xdl.model import Model
from xdl.run import Run

METHODS = ["begin", "after_step", "after_evaluation", "state", "end"]


class HookBridge:
    """`python/src/hook.rs` calls it, on one of the engine's threads."""

    def __init__(self, hook: Any, name: str, call: Call) -> None:
        self.hook = hook
        self.name = name
        self.call = call
        self.watches_steps = self.has("after_step")
        self.has_begun = False
        self.error: BaseException | None = None
        self.lacks_state = False
        self.last_state = "null"

    def has(self, method: str) -> bool:
        own = getattr(self.hook, method, None)
        return callable(own) and getattr(own, "__func__", None) is not getattr(Hook, method)

    def __call__(self, method: str, arguments: str) -> str:
        self.has_begun = True
        if method == "begin":
            self.last_state = json.dumps(json.loads(arguments)["state"])
        if not self.has(method):
            return "null"
        # A hook that has failed is asked only for its state, so that the run can save.
        if self.error and method != "state":
            return "null"
        if method == "state" and self.lacks_state:
            return self.last_state
        try:
            answer = self.call.on_calling_thread(lambda: self.answer(method, json.loads(arguments)))
        except BaseException as error:
            self.error = self.error or error
            self.lacks_state = method in ["begin", "state"]
            raise Error(f"the hook `{self.name}` raised {type(error).__name__}: {error}") from None
        if method == "state":
            self.last_state = answer
        return answer

    def answer(self, method: str, arguments: dict[str, Any]) -> str:
        if method == "begin":
            arguments["model"] = Model.from_toml(arguments["model"])
            self.hook.begin(Start(**arguments))
            return "null"
        if method == "state":
            return json.dumps(self.hook.state(), allow_nan=False)
        if method == "after_step":
            requests = self.hook.after_step(Step(**arguments))
        else:
            requests = self.hook.after_evaluation(arguments["step"], arguments["metrics"])
        if requests is not None and not isinstance(requests, Requests):
            cause = f"`{method}` of the hook `{self.name}` has returned {requests!r}"
            raise UsageError(
                f"{cause}\n  help: return None, or a request such as xdl.Requests.STOP"
            )
        return json.dumps([request.name for request in requests or []])

    def end(self, status: str, run: Run | None) -> None:
        if self.has_begun and self.has("end"):
            self.hook.end(status, run)


def bridges_to(hooks: list[Any], call: Call) -> list[HookBridge]:
    """Hooks of one class that have no names are numbered."""
    bridges: list[HookBridge] = []
    for at, hook in enumerate(hooks):
        if isinstance(hook, type) or not any(hasattr(hook, method) for method in METHODS):
            help = f"give an object with some of the methods {', '.join(METHODS)}"
            raise UsageError(f"{hook!r} is no hook\n  help: {help}")
        earlier = sum(type(other) is type(hook) for other in hooks[:at])
        class_name = type(hook).__name__ + (f"-{earlier + 1}" if earlier else "")
        bridges.append(HookBridge(hook, str(getattr(hook, "name", None) or class_name), call))
    return bridges
