"""What a user says about how a source is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from offbeat.components.data.readers.layout import Layout

Reward: TypeAlias = str | Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Reading:
    """The arguments `columns`, `reward` and `time_format` of `load_dataset`, and their context."""

    layout: Layout = field(default_factory=Layout)
    reward: Reward | None = None
    time_format: str | None = None
    keeps_codes: bool = False  # a value such as -9999 is real
    is_part: bool = False  # the file is one of several
