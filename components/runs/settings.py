"""The typed settings that every pipeline shares. `configs/shared/run.yaml` has their defaults."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from omegaconf import MISSING

from offbeat.components.data.repairs import ANSWERS
from offbeat.components.errors import SettingError

FINITE = (-math.inf, math.inf, False)


def within(low: float, high: float = math.inf, *, above: bool = False) -> Any:
    """A number, or a list of them, from `low` (or `above` it) to `high`."""
    return field(default=MISSING, metadata={"range": (low, high, above)})


def one_of(*choices: str) -> Any:
    return field(default=MISSING, metadata={"choices": choices})


@dataclass
class Columns:
    """A name, a pattern or a list of them for each role of `Layout`."""

    episode: Any = None
    step: Any = None
    observations: Any = None
    actions: Any = None
    reward: Any = None
    next_observations: Any = None
    terminated: Any = None
    truncated: Any = None


# A setting that a stored run may lack must be null where it changes nothing, or that run could
# not be resumed.
@dataclass
class Data:
    name: str | None = MISSING
    path: str | None = MISSING
    random_steps: int = within(0)
    standardize: bool = MISSING
    columns: Columns = field(default_factory=Columns)
    action_low: Any = None  # a number, or one for each action
    action_high: Any = None
    whole_actions: bool | None = None
    rewards: str | None = field(default=None, metadata={"choices": ("scale", "standardize")})
    reward_shift: float | None = field(default=None, metadata={"range": FINITE})
    last_rows: str | None = field(default=None, metadata={"choices": ANSWERS["last_rows"]})
    outliers: str | None = field(default=None, metadata={"choices": ANSWERS["outliers"]})

    def reading(self) -> dict[str, Any]:
        """Return the arguments of `load_dataset` that say how a file is read."""
        return {"columns": vars(self.columns)} | {key: getattr(self, key) for key in ANSWERS}


@dataclass
class Train:
    updates: int = within(1)
    batch_size: int = within(1)


@dataclass
class Eval:
    every: int = within(1)
    episodes: int = within(0)
    env: str | None = None


@dataclass
class Every:
    every: int = within(1)


@dataclass
class Temperature:
    initial: float = within(0, above=True)
    lr: float = within(0)
    target_entropy: float | None = field(default=None, metadata={"range": FINITE})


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
        scoring = {"eval.episodes", "eval.env"}
        return intervals | scoring | {"run_dir", "compile", "logger", "train.updates"}

    def check_together(self) -> None:
        """Refuse values that are each in range, and do not go together."""


def flatten(settings: Any) -> dict[str, Any]:
    """Every setting under its dotted key."""
    return {key: value for key, value, _ in _leaves(settings)}


def check(settings: Any) -> None:
    for key, value, rules in _leaves(settings):
        if value is None:
            continue
        if "choices" in rules and value not in rules["choices"]:
            raise SettingError(f"{key} must be one of {', '.join(rules['choices'])}, not {value}.")
        if "range" in rules:
            low, high, above = rules["range"]
            for number in value if isinstance(value, list) else [value]:
                if not low <= number <= high or math.isinf(number) or (above and number == low):
                    wanted = f"above {low}" if above else f"at least {low}"
                    wanted = wanted if low > -math.inf else "finite"
                    wanted += f" and at most {high}" if high < math.inf else ""
                    raise SettingError(f"{key} must be {wanted}, not {value}.")


def _leaves(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    for entry in fields(settings):
        value = getattr(settings, entry.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry.metadata
