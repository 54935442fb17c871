"""The Python values that a function can reach. A graph holds them as constants.

The search follows containers, attributes, closures, and the classes and globals of code that is not
a library's. It notes each value, so that a later change to any of them is seen.
"""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import is_, length_hint
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictParams

from offbeat.components.compiling.recording import UntraceableError

LIBRARIES = {"torch", "torchrl", "tensordict", "numpy", "scipy", "pandas", "gymnasium", "tqdm"}
LIBRARIES |= {"offbeat", *sys.stdlib_module_names}
MACHINERY = {"logging", "threading", "multiprocessing", "concurrent", "filelock"}
HIDDEN_STATE = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
CONSTANTS = (bool, int, float, complex, str, bytes, type(None), np.generic)
MAX_VALUES = 200_000
SMALL_ARRAY = 4096  # elements; a larger NumPy array is taken to be data


@dataclass
class Unsearched:
    """Lists that are watched for new entries. The search does not go through them."""

    lists: Sequence[Sequence[Any]]


@dataclass
class _Place:
    """A container, with a live view of its values and a way to put its contents back."""

    name: str
    values: Iterable[Any]
    restore: Callable[[], object]
    keys: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        self.noted = list(self.values)


class _View:
    """An iterable that calls `read` each time."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())


class PythonState:
    """A note of every value that `roots` can reach now. Each root has a name for messages."""

    def __init__(self, **roots: Any) -> None:
        self._places: list[_Place] = []
        self._tensors: list[torch.Tensor] = []
        pending, seen = deque(roots.items()), dict[int, Any]()
        while pending:
            name, thing = pending.popleft()
            if isinstance(thing, Unsearched):
                seen |= {id(entries): entries for entries in thing.lists}
                self._places += [_Place(name, entries, lambda: None) for entries in thing.lists]
            elif not isinstance(thing, CONSTANTS) and id(thing) not in seen:
                seen[id(thing)] = thing
                pending.extend(self._visit(name, thing))
            if len(pending) + len(seen) > MAX_VALUES:
                raise UntraceableError(f"can reach too many Python values to watch, as in {name}")
        self._views = [place.values for place in self._places]
        self._noted = [value for place in self._places for value in place.noted]
        self._tensor_states = self._read_tensors()
        self._memories = [tensor.data for tensor in self._tensors]

    def change(self) -> str | None:
        """Return the name of a value that has changed since, or None. This is quick if none has."""
        if self._read_tensors() != self._tensor_states:
            return "a tensor's .data, .requires_grad or hooks"
        now = list(chain.from_iterable(self._views))
        if len(now) == len(self._noted) and all(map(is_, now, self._noted)):
            return None
        for place in self._places:
            values = list(place.values)
            if len(values) != len(place.noted):
                return place.name
            for index, (value, noted) in enumerate(zip(values, place.noted, strict=True)):
                if not _is_same(value, noted):
                    return _join(place.name, place.keys[index]) if place.keys else place.name
        self._noted = now
        return None

    def restore(self) -> None:
        for tensor, memory in zip(self._tensors, self._memories, strict=True):
            if tensor.data_ptr() != memory.data_ptr():
                tensor.data = memory
        for place in self._places:
            values = list(place.values)
            if len(values) != len(place.noted) or not all(map(is_, values, place.noted)):
                place.restore()

    def _read_tensors(self) -> list[tuple[int, bool, bool, bool]]:
        return [
            (x.data_ptr(), x.requires_grad, not x._backward_hooks, not _accumulation_hooks(x))
            for x in self._tensors
        ]

    def _visit(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """Note what `thing` holds, and yield that."""
        if isinstance(thing, torch.Tensor):
            self._tensors.append(thing)
            yield name, (thing._backward_hooks, _accumulation_hooks(thing))
        elif isinstance(thing, TensorDictParams):
            yield name, thing._param_td
        elif isinstance(thing, TensorDict):  # its other attributes are caches
            yield name, thing._tensordict
        elif isinstance(thing, TensorDictBase):
            yield from ((_join(name, key), value) for key, value in thing.items())
        elif isinstance(thing, type(iter([]))):  # as TorchRL's `MLP` keeps from its constructor
            position = thing.__reduce__()[2:] or (0,)
            rewind = partial(thing.__setstate__, *position)  # type: ignore[attr-defined]
            self._places.append(_Place(name, _View(lambda: [length_hint(thing)]), rewind))
        elif isinstance(thing, HIDDEN_STATE):
            raise UntraceableError(f"can reach {name}, whose state a graph would not advance")
        elif isinstance(thing, np.ndarray):
            if thing.size <= SMALL_ARRAY and thing.flags.writeable:
                view = _View(lambda: [thing.tobytes()])
                self._places.append(_Place(name, view, partial(np.copyto, thing, thing.copy())))
        elif isinstance(thing, dict | list | set | deque):
            yield from self._container(name, thing)
        elif isinstance(thing, tuple | frozenset):
            yield from ((_join(name, index), value) for index, value in enumerate(thing))
        elif isinstance(thing, MethodType):
            yield from ((name, thing.__func__), (type(thing.__self__).__name__, thing.__self__))
        elif isinstance(thing, partial):
            yield name, (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, property | staticmethod | classmethod):
            yield name, thing.fget if isinstance(thing, property) else thing.__func__
        elif isinstance(thing, FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, type):
            if not _is_library(thing.__module__):
                names = [key for key in vars(thing) if not key.startswith(("__", "_abc"))]
                yield from self._attributes(thing.__name__, thing, names)
                yield name, (*thing.__bases__, vars(thing).get("__call__"))
        elif isinstance(thing, ModuleType):
            if not _is_library(thing.__name__):
                names = [key for key in vars(thing) if not key.startswith("__")]
                yield from self._attributes(name, thing, names)
        elif type(thing).__module__.partition(".")[0] not in MACHINERY:
            yield name, type(thing)
            if isinstance(getattr(thing, "__dict__", None), dict):
                yield name, vars(thing)
            slots = [slot for base in type(thing).__mro__ for slot in _slots(base)]
            yield from self._attributes(name, thing, [s for s in slots if hasattr(thing, s)])

    def _container(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        contents = dict(thing) if isinstance(thing, dict) else list(thing)

        def restore() -> None:
            thing.clear()
            (thing.extend if isinstance(thing, list | deque) else thing.update)(contents)

        keys = list(contents) if isinstance(thing, dict) else range(len(contents))
        place = _Place(name, thing.values() if isinstance(thing, dict) else thing, restore, keys)
        self._places.append(place)
        yield from zip((_join(name, key) for key in keys), place.noted, strict=True)

    def _attributes(self, name: str, owner: Any, keys: list[str]) -> Iterator[tuple[str, Any]]:
        def read() -> list[Any]:
            return [
                vars(owner).get(key) if isinstance(owner, type) else getattr(owner, key, None)
                for key in keys
            ]

        def restore() -> None:
            for key, now, noted in zip(keys, read(), place.noted, strict=True):
                if now is not noted:
                    setattr(owner, key, noted)

        if keys:
            self._places.append(place := _Place(name, _View(read), restore, keys))
            yield from zip((_join(name, key) for key in keys), place.noted, strict=True)

    def _function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        cells: Iterable[CellType] = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # it is empty
                for _, value in self._attributes(name, cell, ["cell_contents"]):
                    yield name, value
        if _is_library(function.__globals__.get("__name__", "")):
            return
        yield function.__name__, (function.__defaults__, function.__kwdefaults__)
        yield function.__name__, vars(function)
        names = _names_in(function.__code__)
        scopes: list[object] = [_Globals(function.__globals__)]
        for scope in scopes:
            for name, value in self._attributes("", scope, [n for n in names if n in vars(scope)]):
                if not isinstance(value, ModuleType):
                    yield name, value
                elif not _is_library(value.__name__) and value not in scopes:
                    scopes.append(value)  # in which only the names in use are searched


class _Globals:
    """A function's globals as attributes."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


def _is_same(now: Any, noted: Any) -> bool:
    are_constants = isinstance(now, CONSTANTS) and type(now) is type(noted)
    return now is noted or (are_constants and bool(now == noted))


def _accumulation_hooks(tensor: torch.Tensor) -> Any:
    return tensor._post_accumulate_grad_hooks


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _names_in(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return sorted({*code.co_names, *chain.from_iterable(map(_names_in, inner))})


def _slots(cls: type) -> list[str]:
    slots = vars(cls).get("__slots__", ()) if not _is_library(cls.__module__) else ()
    return [slots] if isinstance(slots, str) else [s for s in slots if not s.startswith("__")]


def _join(name: str, key: Any) -> str:
    if isinstance(key, str) and key in ("cell_contents", "_modules", "_parameters", "_buffers"):
        return name
    return f"{name}.{key}".lstrip(".") if isinstance(key, str) else f"{name}[{_index(key)}]"


def _index(key: Any) -> str:
    return str(key) if isinstance(key, int) else "..."
