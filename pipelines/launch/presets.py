"""From a preset and its overrides to an algorithm's settings, by way of Hydra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from offbeat import configs
from offbeat.components.errors import SettingError
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.origin import OWN_PRESETS, Origin
from offbeat.components.runs.settings import dotted_items, flatten
from offbeat.pipelines.launch.free_text import quoted

CONFIGS = Path(configs.__file__).parent
ANY_PRESET = "any_preset"  # the config that leaves the choice to `preset=`

AnAlgorithm = TypeVar("AnAlgorithm", bound=Algorithm)


class SharedConfigs(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("offbeat", f"file://{CONFIGS / 'shared'}")


@contextmanager
def shared_store() -> Iterator[None]:
    """Keep Hydra from copying its whole store, which it does 80 times to show the help.

    The copies protect nothing, since the store gives out a copy of each config that is loaded.
    """
    with mock.patch.object(ConfigStore, "__deepcopy__", lambda store, _: store, create=True):
        yield


def preset_folder(algorithm: type[Algorithm]) -> Path:
    return CONFIGS / (algorithm.published_presets or "shared")


def published_presets(algorithm: type[Algorithm]) -> list[str]:
    """Return the presets in which an algorithm has settings of its own."""
    return _yaml_names(preset_folder(algorithm)) if algorithm.published_presets else []


def presets(algorithm: type[Algorithm]) -> list[str]:
    """Return an algorithm's own presets and every task's."""
    return sorted({*published_presets(algorithm), *_yaml_names(CONFIGS / "shared" / "tasks")})


def require_preset(algorithm: type[Algorithm], name: str | None) -> None:
    """Refuse an unknown preset. Hydra's own words for that list its search path, and no preset."""
    if name not in presets(algorithm):
        problem = f"There is no preset {name}." if name else "No preset was named."
        raise SettingError(f"{problem} Give --config-name one of: {', '.join(presets(algorithm))}.")


def register(algorithm: type[Algorithm], *others: type[Algorithm]) -> None:
    """Make an algorithm Hydra's schema, and each preset an option of the group `preset`.

    Args:
        others: algorithms that a preset may name as its schema, such as `/bandit_schema`.
    """
    algorithm.require_dataclass()
    Plugins.instance().register(SharedConfigs)
    store = ConfigStore.instance()
    try:
        store.store("schema", algorithm)
    except OmegaConfBaseException as error:
        raise SettingError(
            f"The settings of {algorithm.__name__} do not fit a command line: "
            f"{' '.join(str(error).split())}. Use numbers, strings, lists and dataclasses of them."
        ) from None
    for cls in (*others, algorithm):
        for parent in cls.__mro__[: cls.__mro__.index(Algorithm)]:
            store.store(f"{parent.__name__.lower()}_schema", cls)
    store.repo.pop("preset", None)  # another algorithm's
    for name in presets(algorithm):
        store.store(name, {"defaults": [f"/{name}"]}, group="preset", package="_global_")
        store.repo.pop(f"{name}.yaml", None)
        if name not in published_presets(algorithm):  # it is then the task with no more to it
            store.store(name, {"defaults": [f"/tasks/{name}"]}, package="_global_")


def register_default_preset(name: str) -> None:
    """Choose the preset on which Hydra checks a sweep's other overrides, and shows its help."""
    ConfigStore.instance().store(ANY_PRESET, {"defaults": [{"preset": name}]})


def register_own_presets(folder: Path) -> list[str]:
    """Make a user's preset files options of the group `preset` too, and return their names."""
    names = _yaml_names(folder)
    for name in names:
        ConfigStore.instance().store(name, {"defaults": [f"/{name}"]}, "preset", "_global_")
    return names


def load_preset(
    algorithm: type[AnAlgorithm], name: str, overrides: Sequence[str] = ()
) -> AnAlgorithm:
    """Return a preset's settings, for a program that has no command line."""
    require_preset(algorithm, name)
    with _own_hydra(algorithm):
        try:
            config = hydra.compose(name, list(map(quoted, overrides)), return_hydra_config=True)
        except HydraException as error:
            raise SettingError(str(error.__cause__ or error)) from None
        settings = algorithm_of(config, config.hydra)
    if not isinstance(settings, algorithm):
        raise SettingError(f"The preset {name} is not one of {algorithm.__name__}.")
    return settings


def algorithm_of(config: DictConfig, job: Any, swept: Sequence[str] = ()) -> Algorithm:
    """Return the checked settings of a composed config, with their `origin`.

    Args:
        job: Hydra's own part of that config.
    """
    algorithm = _typed(config)
    algorithm.check()
    overrides = dict(text.lstrip("+~").partition("=")[::2] for text in job.overrides.task)
    choices = {key: str(option) for key, option in job.runtime.choices.items()}
    choices = {key: option for key, option in choices.items() if not key.startswith("hydra/")}
    preset = choices.pop("preset", None) or Path(str(job.job.config_name)).stem
    origin = Origin(
        preset, overrides, choices=choices, swept=tuple(swept), composed=flatten(algorithm)
    )
    algorithm.origin = _with_files(origin, type(algorithm), job)
    return algorithm


def _with_files(origin: Origin, algorithm: type[Algorithm], job: Any) -> Origin:
    """Add what the job's files say: a user's own keys, and the built-in preset below them."""
    loader = GlobalHydra.instance().config_loader()
    folders = [
        Path(source.path) for source in job.runtime.config_sources if source.schema == "file"
    ]
    parts = loader.compute_defaults_list(job.job.config_name, list(job.overrides.task), RunMode.RUN)
    own_keys: list[str] = []
    own_defaults, base_preset = "", None
    for part in parts.defaults:
        name = str(part.config_path).removesuffix(".yaml")
        files = (folder / f"{name}.yaml" for folder in folders)
        file = next((file for file in files if file.is_file()), None)
        if file and not file.resolve().is_relative_to(CONFIGS.resolve()):
            content: Any = OmegaConf.to_container(OmegaConf.load(file))
            own_defaults += str(content.pop("defaults", ""))
            own_keys += dict(dotted_items(content, f"{part.package}." if part.package else ""))
        elif name in presets(algorithm):
            base_preset = name
    origin = replace(
        origin, own_keys=tuple(own_keys), choices={**origin.choices, OWN_PRESETS: own_defaults}
    )
    if base_preset is None:
        return origin
    usual = loader.compute_defaults_list(base_preset, [], RunMode.RUN).overrides.known_choices
    unusual = {
        key: option for key, option in origin.choices.items() if usual.get(key, option) != option
    }
    chosen = [f"{key}={option}" for key, option in unusual.items()]
    base = loader.load_configuration(base_preset, chosen, RunMode.RUN, from_shell=False)
    return replace(origin, unusual_choices=unusual, base_preset=base_preset, base=_values(base))


def _typed(config: DictConfig) -> Algorithm:
    schema: Any = OmegaConf.get_type(config)
    if not issubclass(schema, Algorithm):
        raise SettingError("A preset of your own must begin like `defaults: [custom, _self_]`.")
    try:
        settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        values = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
        # Merging again refuses keys that were forced in with "+".
        algorithm = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    assert isinstance(algorithm, Algorithm)
    return algorithm


def _values(config: DictConfig) -> dict[str, Any]:
    """Return what `flatten` would of a config, in which a setting may still lack its value."""
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values: Any = OmegaConf.to_container(settings, resolve=True, enum_to_str=True)
    return dict(dotted_items(values))


@contextmanager
def _own_hydra(algorithm: type[Algorithm]) -> Iterator[None]:
    """Set Hydra up for an algorithm's presets, also inside a program that uses Hydra itself."""
    register(algorithm)
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None
    try:
        folder = str(preset_folder(algorithm))
        with shared_store(), hydra.initialize_config_dir(folder, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _yaml_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))
