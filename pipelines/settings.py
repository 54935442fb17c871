"""The typed settings that every pipeline shares. `configs/shared/run.yaml` has their defaults."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from omegaconf import MISSING

from offbeat.components.errors import SettingError


def within(low: float, high: float = math.inf, *, above: bool = False) -> Any:
    """A number, or a list of them, from `low` (or `above` it) to `high`."""
    return field(default=MISSING, metadata={"range": (low, high, above)})


def one_of(*choices: str) -> Any:
    return field(default=MISSING, metadata={"choices": choices})


@dataclass
class Data:
    name: str = MISSING
    path: str | None = MISSING
    random_steps: int = within(0)
    standardize: bool = MISSING


@dataclass
class Train:
    updates: int = within(1)
    batch_size: int = within(1)


@dataclass
class Eval:
    every: int = within(1)
    episodes: int = within(0)


@dataclass
class Every:
    every: int = within(1)


@dataclass
class Temperature:
    initial: float = within(0, above=True)
    lr: float = within(0)


@dataclass
class Network:
    hidden: list[int] = within(1)
    lr: float = within(0, above=True)


@dataclass
class RunSettings:
    seed: int = within(0)
    run_dir: str | None = MISSING
    device: str = MISSING
    precision: str = one_of("auto", "fp32", "bf16")
    compile: bool | str = MISSING
    logger: str = MISSING
    data: Data = field(default_factory=Data)
    train: Train = field(default_factory=Train)
    log: Every = field(default_factory=Every)
    eval: Eval = field(default_factory=Eval)
    checkpoint: Every = field(default_factory=Every)

    def operational(self) -> set[str]:
        """A run may resume with these changed, and its folder is not named after them."""
        intervals = {"log.every", "eval.every", "checkpoint.every"}
        return intervals | {"run_dir", "compile", "logger", "train.updates", "eval.episodes"}

    def check_together(self) -> None:
        """Refuse values that are each in range, and do not go together."""


def flatten(settings: Any) -> dict[str, Any]:
    """Every setting under its dotted key."""
    return {key: value for key, value, _ in _leaves(settings)}


def check(settings: Any) -> None:
    for key, value, rules in _leaves(settings):
        if "choices" in rules and value not in rules["choices"]:
            raise SettingError(f"{key} must be one of {', '.join(rules['choices'])}, not {value}.")
        if "range" in rules and value is not None:
            low, high, above = rules["range"]
            for number in value if isinstance(value, list) else [value]:
                if not low <= number <= high or math.isinf(number) or (above and number == low):
                    wanted = f"above {low}" if above else f"at least {low}"
                    wanted += f" and at most {high}" if high < math.inf else ""
                    raise SettingError(f"{key} must be {wanted}, not {value}.")


def _leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    for entry in fields(settings):
        value = getattr(settings, entry.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry.metadata
