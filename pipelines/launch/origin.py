"""What a user asked for, as opposed to what a preset filled in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

OWN_PRESETS = "own presets"


@dataclass(frozen=True)
class Command:
    """A run stores this, to tell a user's change of a setting from a default that has moved.

    Attributes:
        choices: the preset, the option of each config group, and what a user's presets build on.
        keys: the settings and groups that the command line or a user's presets set. None is all.
        named: those of them that name the run's folder. None if the user chose the folder.
    """

    choices: dict[str, str] = field(default_factory=dict)
    keys: list[str] | None = None
    named: list[str] | None = None

    @classmethod
    def of_job(cls, preset: str, named: list[str] | None, built_in: Path) -> Self:
        """Describe Hydra's current job. Presets under `built_in` are Offbeat's own."""
        hydra = HydraConfig.get()
        keys = {override.lstrip("+~").partition("=")[0] for override in hydra.overrides.task}
        choices = {key: str(option) for key, option in hydra.runtime.choices.items()}
        choices = {key: option for key, option in choices.items() if not key.startswith("hydra/")}
        choices |= {"preset": preset, OWN_PRESETS: ""}
        for package, config in _own_presets(built_in):
            choices[OWN_PRESETS] += str(config.pop("defaults", ""))
            keys.update(dict(dotted_items(config, f"{package}." if package else "")))
        return cls(choices, sorted(keys), named)

    def sets(self, key: str) -> bool:
        """Return whether the user set `key`, or a section that holds it."""
        return self.keys is None or any(f"{key}.".startswith(f"{own}.") for own in self.keys)

    def has_the_choices_of(self, other: Self) -> bool:
        """Return whether both name the same presets, and options wherever either names one."""
        given = {"preset", OWN_PRESETS, *(self.keys or ()), *(other.keys or ())}
        return all(self.choices.get(key) == other.choices.get(key) for key in given)


def _own_presets(built_in: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the section and the content of each of the user's files that the job is made of."""
    hydra, loader = HydraConfig.get(), GlobalHydra.instance().config_loader()
    folders = [Path(own.path) for own in hydra.runtime.config_sources if own.schema == "file"]
    parts = loader.compute_defaults_list(
        hydra.job.config_name, list(hydra.overrides.task), RunMode.RUN
    )
    for part in parts.defaults:
        name = f"{str(part.config_path).removesuffix('.yaml')}.yaml"
        file = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if file and not file.resolve().is_relative_to(built_in.resolve()):
            config: Any = OmegaConf.to_container(OmegaConf.load(file))
            yield part.package or "", config


def dotted_items(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested config under its dotted key."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
