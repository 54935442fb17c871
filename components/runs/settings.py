"""Settings as nested dataclasses: declaring, checking, listing and changing them."""

import copy
import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, field, fields, is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from offbeat.components.errors import SettingError


def setting(
    default: Any,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    above: float | None = None,
    choices: Sequence[str] | None = None,
) -> Any:
    """Declare a dataclass field whose value is checked before a run starts. None always passes.

    Args:
        low, high: the least and the greatest that a number, or each in a list, may be.
        above: in place of `low`, a bound that is itself refused.
        choices: the strings that are allowed.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass
        ... class Critics:
        ...     hidden: list[int] = setting([256, 256], low=1)
        ...     lr: float = setting(3e-4, above=0)
    """
    bounds = (low, high, False) if above is None else (above, high, True)
    rules = {"choices": choices} if choices else {"range": bounds}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=rules)
    return field(default=default, metadata=rules)


def section(kind: type[Any], **defaults: Any) -> Any:
    """Declare a field that is a dataclass of settings, with other defaults than its own.

    Example:
        >>> from dataclasses import dataclass
        >>> from offbeat.components import Train
        >>> @dataclass
        ... class Short:
        ...     train: Train = section(Train, updates=1000)
        >>> Short().train
        Train(updates=1000, batch_size=256)
    """
    return field(default_factory=partial(_copied, kind, defaults))


def flatten(settings: Any) -> dict[str, Any]:
    """Return every setting under its dotted key, as a value that JSON can hold."""
    return {
        key: _plain(key, getattr(owner, spec.name), spec) for key, owner, spec in _leaves(settings)
    }


def nested(settings: Any) -> dict[str, Any]:
    """Return what `flatten` does, with a dictionary for each section."""
    config: dict[str, Any] = {}
    for key, value in flatten(settings).items():
        *sections, name = key.split(".")
        inner = config
        for part in sections:
            inner = inner.setdefault(part, {})
        inner[name] = value
    return config


def dotted_items(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested dictionary under its dotted key."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign(settings: Any, values: Mapping[str, Any]) -> None:
    """Change settings in place. A key is dotted, or names a section and has a dictionary."""
    leaves = {key: (owner, spec.name) for key, owner, spec in _leaves(settings)}
    for key, value in values.items():
        if key in leaves:
            owner, name = leaves[key]
            before = getattr(owner, name)
            is_stored_enum = isinstance(before, Enum) and isinstance(value, str)
            setattr(owner, name, type(before)[value] if is_stored_enum else value)
        elif any(leaf.startswith(f"{key}.") for leaf in leaves) and (
            isinstance(value, Mapping) or is_dataclass(value)
        ):
            inner = value if isinstance(value, Mapping) else vars(value)
            assign(settings, {f"{key}.{name}": item for name, item in inner.items()})
        else:
            close = [leaf for leaf in leaves if leaf.endswith(f".{key}")]
            close = close or difflib.get_close_matches(key, leaves, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise SettingError(f"{type(settings).__name__} has no setting {key}.{hint}")


def check_names(settings: Any) -> None:
    """Refuse an attribute that is a misspelt setting, as after `algorithm.alpah = 5`."""
    for owner in {id(owner): owner for _, owner, _ in _leaves(settings)}.values():
        names = [spec.name for spec in fields(owner)]
        for stray in sorted(getattr(owner, "__dict__", {}).keys() - set(names)):
            close = difflib.get_close_matches(stray, names, n=1, cutoff=0.8)
            if close and close[0] not in stray.split("_"):
                kind = type(owner).__name__
                raise SettingError(f"{kind} has no setting {stray}. Did you mean {close[0]}?")


def check_ranges(settings: Any) -> None:
    """Refuse the first value that breaks the rule of its `setting`."""
    for key, owner, spec in _leaves(settings):
        if (value := getattr(owner, spec.name)) is None:
            continue
        if (choices := spec.metadata.get("choices")) and value not in choices:
            raise SettingError(f"{key} must be one of {', '.join(choices)}, not {value}.")
        kind = getattr(spec.type, "__name__", spec.type)  # a postponed annotation is a string
        if kind in ("int", "float", "bool") and isinstance(value, str):
            raise SettingError(f"{key} must be of type {kind}, not {value!r}.")
        if "range" in spec.metadata:
            _check_numbers(key, _plain(key, value, spec), spec)


def _check_numbers(key: str, value: Any, spec: Field[Any]) -> None:
    low, high, is_open = spec.metadata["range"]
    kinds = (int, float) if "float" in str(spec.type) else (int,)
    for number in value if isinstance(value, list) else [value]:
        if not isinstance(number, kinds):
            raise SettingError(f"{key} must be of type {kinds[-1].__name__}, not {value!r}.")
        if not low <= number <= high or math.isinf(number) or (is_open and number == low):
            wanted = f"above {low}" if is_open else f"at least {low}"
            wanted = wanted if low > -math.inf else "finite"
            wanted += f" and at most {high}" if high < math.inf else ""
            raise SettingError(f"{key} must be {wanted}, not {value}.")


def _leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, Field[Any]]]:
    """Yield each setting's dotted key, the dataclass that holds it, and its field."""
    for spec in fields(settings):
        if is_dataclass(value := getattr(settings, spec.name)):
            yield from _leaves(value, f"{prefix}{spec.name}.")
        else:
            yield prefix + spec.name, settings, spec


def _plain(key: str, value: Any, spec: Field[Any]) -> Any:
    match value:
        case np.generic() | np.ndarray():
            return _plain(key, value.tolist(), spec)
        case Enum():
            return value.name
        case None | bool() | float() | str():
            return value
        case int():  # so that alpha=5 and alpha=5.0 are one setting
            return float(value) if "float" in str(spec.type) else value
        case list() | tuple():
            return [_plain(key, item, spec) for item in value]
        case Mapping():
            return {str(name): _plain(key, item, spec) for name, item in value.items()}
        case PurePath():
            return str(value)
    raise SettingError(
        f"The setting {key} is {value!r}, which a run cannot record. A setting is a number, a "
        "string, a list or a dataclass of them. Use a name, and look the object up in build()."
    )


def _copied(kind: type[Any], defaults: dict[str, Any]) -> Any:
    return kind(**copy.deepcopy(defaults))
