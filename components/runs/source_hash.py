"""A hash of a user's algorithm: its class, and all of the user's code that the class refers to.

Comments, docstrings, formatting and the rest of a file do not count, so a script or a notebook may
change around the class.
"""

import ast
import dataclasses
import dis
import hashlib
import importlib.util
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

CONSTANTS = (bool, int, float, complex, str, bytes, type(None), Enum)
MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}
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
    package, variables = algorithm.__module__.partition(".")[0], set[tuple[str, str]]()
    _Reader(package, variables).describe(algorithm)  # the first pass finds the variables
    return hashlib.sha256(_Reader(package, variables).describe(algorithm).encode()).hexdigest()


class _Reader:
    """Describes objects as text, and follows the names that the user's functions use.

    Args:
        variables: gathers the module and name of each global that the code changes, such as a
            list of losses. Their values are state, and do not count as source.
    """

    def __init__(self, package: str, variables: set[tuple[str, str]]) -> None:
        self._package, self._variables = package, variables
        self._seen: dict[int, Any] = {}  # which keeps each alive, so that its id stays its own
        folders = [
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            site.getusersitepackages(),
        ]
        self._libraries = [Path(folder).resolve() for folder in folders]

    def describe(self, thing: Any) -> str:
        if isinstance(thing, CONSTANTS):
            return repr(thing)
        if isinstance(thing, tuple):
            return f"[{', '.join(map(self.describe, thing))}]"
        if isinstance(thing, torch.Tensor | np.ndarray | np.generic):
            return _describe_array(thing)
        if id(thing) in self._seen:
            return _name(thing)
        self._seen[id(thing)] = thing
        if (parts := _parts(thing)) is not None:
            return self.describe(parts)
        if isinstance(thing, type | FunctionType) and self._defines(thing):
            lines = self._class(thing) if isinstance(thing, type) else self._function(thing)
            return "\n".join([thing.__name__, *lines])
        if isinstance(thing, torch.nn.Module):  # its weights may be random, or in training
            return self.describe((type(thing), repr(thing)))
        if self._defines(type(thing)) or dataclasses.is_dataclass(type(thing)):
            return self.describe((type(thing), getattr(thing, "__dict__", None)))
        if hasattr(thing, "__name__"):
            return _name(thing)
        shows_content = not any(sign in repr(thing) for sign in ("<", " at 0x"))
        return repr(thing) if shows_content else type(thing).__name__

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
        tree = _syntax_tree(function)
        yield _bytecode(function) if tree is None else ast.unparse(tree)
        yield self.describe((function.__defaults__, function.__kwdefaults__))
        self._variables |= {(function.__module__, name) for name in _changed_names(tree)}
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        attributes = sorted({name for code in _nested(function.__code__) for name in code.co_names})
        names = dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        used |= {name: cell.cell_contents for name, cell in cells}
        values = [
            value
            for name, value in used.items()
            if (function.__module__, name) not in self._variables or not _can_be_state(value)
        ]
        for value in [*values, *self._imported_inside(function, tree)]:
            yield from self._used_part(value, attributes)

    def _used_part(self, value: Any, attributes: list[str]) -> Iterator[str]:
        """Describe a value. Of a user's module, only the named attributes count."""
        if not isinstance(value, ModuleType):
            yield self.describe(value)
        elif self._is_users(value.__name__, getattr(value, "__file__", None)):
            for name in (name for name in attributes if name in vars(value)):
                others = [other for other in attributes if other != name]
                yield from self._used_part(vars(value)[name], others)

    def _imported_inside(self, function: FunctionType, tree: ast.AST | None) -> Iterator[Any]:
        """Import and yield the user's modules that a function imports in its body."""
        for node in ast.walk(tree) if tree else ():
            if isinstance(node, ast.Import):
                imports = [(alias.name, list[str](), 0) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                imports = [(node.module or "", [alias.name for alias in node.names], node.level)]
            else:
                continue
            for name, members, level in imports:
                with suppress(ImportError, ValueError):
                    spec = None if level else importlib.util.find_spec(name.partition(".")[0])
                    if level or (spec and self._is_users(name, spec.origin)):
                        yield __import__(name, function.__globals__, None, members, level)

    def _defines(self, thing: type | FunctionType) -> bool:
        """Return whether a class or a function is the user's own."""
        module = sys.modules.get(thing.__module__)
        file = getattr(module, "__file__", None)
        return module is None or self._is_users(module.__name__, file or "built-in")

    def _is_users(self, module: str, file: str | None) -> bool:
        """`file` is None for a folder of modules that has no `__init__.py`."""
        package = module.partition(".")[0]
        if package in (self._package, "__main__"):
            return True
        if package in ("offbeat", *sys.stdlib_module_names) or file == "built-in":
            return False
        return not (file and any(map(Path(file).resolve().is_relative_to, self._libraries)))


def _parts(thing: Any) -> tuple[Any, ...] | None:
    """Return what a container or a wrapper consists of, or None for any other object."""
    match thing:
        case list():
            return tuple(thing)
        case set() | frozenset():
            return tuple(sorted(thing, key=repr))
        case Mapping():
            return tuple(thing.items())
        case partial():
            return thing.func, thing.args, thing.keywords
        case MethodType():
            return thing.__func__, thing.__self__
        case property():
            return (thing.fget,)
        case cached_property():
            return (thing.func,)
    is_decorated = not isinstance(thing, type) and hasattr(thing, "__wrapped__")
    return (thing.__wrapped__,) if is_decorated else None


def _can_be_state(value: Any) -> bool:
    """`helpers.add(x)` and `WEIGHTS.add(1)` only look as if they changed something."""
    return not isinstance(value, ModuleType | type | torch.Tensor)


def _name(thing: Any) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))


def _describe_array(array: Any) -> str:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().double().numpy()
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.shape} {hashlib.sha256(content).hexdigest()}"


def _changed_names(tree: ast.AST | None) -> Iterator[str]:
    """Yield each x in `x.append(...)`, `x[key] = ...`, `x.key = ...` and `global x`."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        is_method = isinstance(node, ast.Attribute) and node.attr in MUTATORS
        if isinstance(node, ast.Attribute | ast.Subscript) and (
            is_method or isinstance(node.ctx, ast.Store)
        ):
            owner = node.value
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            if isinstance(owner, ast.Name):
                yield owner.id


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _syntax_tree(function: FunctionType) -> ast.AST | None:
    """Return a function's source without its docstrings, or None if it has no file."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return tree


def _bytecode(function: FunctionType) -> str:
    parts = [
        (code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)])
        for code in _nested(function.__code__)
    ]
    return repr(parts)
