"""A hash of a user's algorithm: its class, and all of the user's code that the class refers to.

Comments, docstrings, formatting and the rest of a file do not count, so a script or a notebook may
change around the class.
"""

import ast
import dataclasses
import dis
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

CONSTANTS = (bool, int, float, str, type(None))
GENERATED = {
    "__init__",
    "__repr__",
    "__eq__",
    "__hash__",
    "__replace__",
    "__setattr__",
    "__delattr__",
}


def source_sha256(algorithm: type) -> str:
    reader = _Reader(package=algorithm.__module__.partition(".")[0])
    return hashlib.sha256(reader.describe(algorithm).encode()).hexdigest()


class _Reader:
    """Describes objects as text, and follows the names that the user's functions use."""

    def __init__(self, package: str) -> None:
        self._package, self._seen = package, set[int]()
        folders = [
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            site.getusersitepackages(),
        ]
        self._libraries = [Path(folder).resolve() for folder in folders]

    def describe(self, thing: Any) -> str:
        if isinstance(thing, CONSTANTS):
            return repr(thing)
        if isinstance(thing, list | tuple):
            return f"[{', '.join(map(self.describe, thing))}]"
        if isinstance(thing, dict):
            return self.describe(list(thing.items()))
        if isinstance(thing, property):
            return self.describe(thing.fget)
        if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
            return self.describe([type(thing), vars(thing)])
        if not isinstance(thing, type):  # a decorator's own function says nothing
            thing = getattr(thing, "__wrapped__", getattr(thing, "func", thing))
        if not isinstance(thing, type | FunctionType):
            return type(thing).__name__
        if id(thing) in self._seen or not self._is_users(sys.modules.get(thing.__module__)):
            return thing.__name__
        self._seen.add(id(thing))
        parts = self._class(thing) if isinstance(thing, type) else self._function(thing)
        return "\n".join([thing.__name__, *parts])

    def _class(self, cls: type) -> Iterator[str]:
        yield from map(self.describe, cls.__bases__)
        is_dataclass = "__dataclass_fields__" in vars(cls)
        for name, member in vars(cls).items():
            is_method = isinstance(member, FunctionType) and not name.startswith("__annotate")
            is_generated = is_dataclass and name in GENERATED
            if not name.startswith(("__", "_abc_")) or (is_method and not is_generated):
                yield f"{name} = {self.describe(member)}"
        declared = inspect.get_annotations(cls) if is_dataclass else {}
        for spec in dataclasses.fields(cls) if is_dataclass else ():
            if spec.name in declared and spec.default_factory is not dataclasses.MISSING:
                yield f"{spec.name} = {self.describe(spec.default_factory())}"

    def _function(self, function: FunctionType) -> Iterator[str]:
        yield _normal_source(function)
        yield self.describe([function.__defaults__, function.__kwdefaults__])
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        names = dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
        attributes = sorted({name for code in _nested(function.__code__) for name in code.co_names})
        for value in (function.__globals__[name] for name in names if name in function.__globals__):
            if not isinstance(value, ModuleType):
                yield self.describe(value)
            elif self._is_users(value):
                yield self.describe(
                    [vars(value)[name] for name in attributes if name in vars(value)]
                )
        yield self.describe([cell.cell_contents for cell in function.__closure__ or ()])

    def _is_users(self, module: ModuleType | None) -> bool:
        package = module.__name__.partition(".")[0] if module else self._package
        if package in (self._package, "__main__"):
            return True
        file = getattr(module, "__file__", None)
        if package == "offbeat" or file is None:
            return False
        return not any(Path(file).resolve().is_relative_to(folder) for folder in self._libraries)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _normal_source(function: FunctionType) -> str:
    """Return a function's source as Python would print it, or its bytecode if it has no file."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return repr(
            [
                (
                    code.co_code,
                    code.co_names,
                    [c for c in code.co_consts if not isinstance(c, CodeType)],
                )
                for code in _nested(function.__code__)
            ]
        )
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(tree)
