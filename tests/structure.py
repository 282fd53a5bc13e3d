#!/usr/bin/env python3
"""Checks the shape that docs/architecture.md describes. It builds nothing, and takes a second.

- The files of a crate do not import each other in circles. A name that a `lib.rs` or `mod.rs`
  passes on counts as an import of the file that defines it. Tests may import anything.
- Serving depends on no crate of training.
"""

import graphlib
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

CRATES = Path(__file__).resolve().parent.parent / "crates"
SERVING = {"inference", "search", "serve", "table-server"}
TRAINING = {"chief", "cluster", "coordinator", "job", "model-server", "trainer", "worker"}

Module = tuple[str, ...]


def code_of(file: Path) -> str:
    """Without comments, strings and the tests at its end."""
    text = re.split(r"^#\[cfg\(test\)\]\nmod \w+ \{", file.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"""//[^\n]*|'\\?"'|"(?:\\.|[^"\\])*\"""", "", text, flags=re.DOTALL)


def paths_in(tree: str) -> Iterator[list[str]]:
    """The paths that a `use` tree such as `a::{b, c::d}` stands for."""
    open_groups: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"[\w*]+|[{},]", re.sub(r"\s+as\s+\w+", "", tree) + ","):
        if token == "{":
            open_groups.append(open_groups[-1] + path)
        elif token not in "},":
            path.append(token)
            continue
        elif path:
            yield open_groups[-1] + path
        if token == "}":
            open_groups.pop()
        path = []


class Crate:
    def __init__(self, folder: Path) -> None:
        root = folder / "src" if (folder / "src").is_dir() else folder
        self.code: dict[Module, str] = {}
        for file in root.rglob("*.rs"):
            parts = file.relative_to(root).with_suffix("").parts
            if not any(part.endswith("tests") or part in ("bin", "simulation") for part in parts):
                module = parts[:-1] if parts[-1] in ("lib", "mod") else parts
                self.code[module] = code_of(file)

    def uses(self, module: Module, visibility: str) -> Iterator[list[str]]:
        pattern = rf"^\s*{visibility}use ([^;]+);"
        for tree in re.findall(pattern, self.code[module], flags=re.MULTILINE):
            yield from paths_in(tree)

    def defining_module(self, module: Module, path: list[str]) -> Module | None:
        """None for a path into another crate."""
        for place, name in enumerate(path):
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.code:
                module = (*module, name)
            elif name != "self" and place == 0:
                return None
            elif name != "self":
                for passed_on in self.uses(module, r"(?:pub\S* )?"):
                    if passed_on[-1] == name:
                        return self.defining_module(module, passed_on)
                break
        return module

    def imports(self, module: Module) -> set[Module]:
        body = re.sub(r"\buse [^;]+;", "", self.code[module])
        inline = [path.split("::") for path in re.findall(r"\b\w+(?:::\w+)+", body)]
        paths = [*self.uses(module, ""), *inline]
        found = {self.defining_module(module, path) for path in paths}
        return {other for other in found if other is not None and other != module}

    def circle(self) -> list[Module]:
        try:
            graphlib.TopologicalSorter({own: self.imports(own) for own in self.code}).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
        return []


def dependencies(crate: str) -> set[str]:
    """The workspace's crates that it needs, directly or not."""
    manifest = tomllib.loads((CRATES / crate / "Cargo.toml").read_text())
    names = manifest.get("dependencies", {})
    direct = {name.removeprefix("xdl-") for name in names if name.startswith("xdl-")}
    return direct.union(*map(dependencies, direct))


def faults() -> Iterator[str]:
    for folder in sorted(CRATES.iterdir()):
        if circle := Crate(folder).circle():
            files = " -> ".join("/".join(module) or "lib" for module in circle)
            yield f"{folder.name}: these files import each other in a circle: {files}"
    for crate in sorted(SERVING):
        if needed := dependencies(crate) & TRAINING:
            yield f"{crate} depends on training: {', '.join(sorted(needed))}"


if __name__ == "__main__":
    status = 0
    for fault in faults():
        print(fault)
        status = 1
    sys.exit(status)
