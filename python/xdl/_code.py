"""The user's classes and functions, and the names that a model file knows them by."""

import importlib
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from xdl.errors import Fault

# What a model has named by the object itself. One defined inside a function has no other way back.
NAMED: dict[str, Any] = {}
SEARCH_LOCK = threading.RLock()


def name_of(code: Any) -> str:
    named = code if hasattr(code, "__qualname__") else type(code)
    name = f"{named.__module__}:{named.__qualname__}"
    # A decorator hands on its function's name, and a notebook may have defined that name again.
    if "<" not in name and known_as(named.__module__, named.__qualname__) is not code:
        name += ".<object>"
    if "<" in name:
        # Two closures of one function have the same name, and may differ.
        while NAMED.setdefault(name, code) is not code:
            name += "_"
    return name


def known_as(module_name: str, path: str) -> Any:
    found = sys.modules.get(module_name)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


def find(name: str, folder: str, key: str) -> Any:
    """Imports `module:name`, looking in `folder` first. `key` is where the model has it."""
    if name in NAMED:
        return NAMED[name]
    module_name, _, path = name.partition(":")
    found = import_from(module_name, Path(folder).resolve(), key)
    for part in path.split("."):
        if not hasattr(found, part):
            help = (
                "check its spelling, and define it at the top level of a file that can be imported"
            )
            raise Fault(key, f"`{module_name}` has no `{path}`", help)
        found = getattr(found, part)
    return found


def import_from(module_name: str, folder: Path, key: str) -> Any:
    with SEARCH_LOCK:
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            help = f"it is looked for in {folder}, and then on PYTHONPATH"
            raise Fault(key, f"cannot import `{module_name}`: {error}", help) from error
        except Exception as error:
            raise Fault(key, f"importing `{module_name}` {raised(error)}") from error
        finally:
            sys.path.remove(str(folder))
    own_file = folder.joinpath(*module_name.split(".")).with_suffix(".py")
    file = getattr(module, "__file__", None)
    if own_file.exists() and (file is None or not own_file.samefile(file)):
        cause = f"`{module_name}` is {file} in this process, and not {own_file}"
        raise Fault(key, cause, "rename your file")
    return module


def raised(error: Exception) -> str:
    """An exception in words, with the last line of the user's code that it came through."""
    text = f"raised {type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        is_library = {"site-packages", "importlib"} & set(Path(frame.filename).parts)
        is_own = Path(frame.filename).is_relative_to(Path(__file__).parent)
        if not is_library and not is_own and not frame.filename.startswith("<frozen"):
            return f"{text}\n  at {frame.filename}:{frame.lineno}, in {frame.name}"
    return text
