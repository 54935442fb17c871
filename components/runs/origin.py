"""What a user asked for, as opposed to what a preset or a default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

OWN_PRESETS = "own presets"


@dataclass(frozen=True)
class Origin:
    """How an algorithm's settings came about. One that was made in Python has the defaults.

    Attributes:
        preset: the name that the user gave.
        overrides: the settings and config groups on the command line, as they were typed.
        own_keys: the settings in a user's own preset files.
        choices: the option of each config group, and what a user's presets build on.
        unusual_choices: those of them that the built-in preset would not have made.
        swept: the keys that take several values in this sweep.
        composed: every setting, as the preset and the overrides left it.
        base_preset: the built-in preset that it is, or builds on.
        base: every setting, as that preset and `choices` alone would have it.
    """

    preset: str | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    own_keys: tuple[str, ...] = ()
    choices: Mapping[str, str] = field(default_factory=dict)
    unusual_choices: Mapping[str, str] = field(default_factory=dict)
    swept: tuple[str, ...] = ()
    composed: Mapping[str, Any] | None = None
    base_preset: str | None = None
    base: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Command:
    """The part of an `Origin` that a run stores, to tell a user's change from a moved default.

    Attributes:
        choices: the preset, the option of each config group, and what a user's presets build on.
        keys: the settings and groups that the user set.
        named: those of them that name the run's folder. None if the user chose the folder.
    """

    choices: dict[str, str | None]
    keys: list[str]
    named: list[str] | None

    @classmethod
    def of(cls, origin: Origin, named: list[str] | None) -> Self:
        keys = sorted({*origin.overrides, *origin.own_keys})
        return cls({**origin.choices, "preset": origin.preset}, keys, named)

    def sets(self, key: str) -> bool:
        """Return whether the user set `key`, or a section that holds it."""
        return any(f"{key}.".startswith(f"{given}.") for given in self.keys)

    def has_the_choices_of(self, other: Self) -> bool:
        """Return whether both name the same presets, and options wherever either names one."""
        given = {"preset", OWN_PRESETS, *self.keys, *other.keys}
        return all(self.choices.get(key) == other.choices.get(key) for key in given)
