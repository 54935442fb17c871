"""`load_agent`: a stored run's trained loss, critics and actor."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import MISSING, fields
from typing import Any

from offbeat.components.data.dataset import OfflineDataset, load_dataset
from offbeat.components.envs.tasks import TASKS
from offbeat.components.errors import DataError, OffbeatError, SettingError
from offbeat.components.runs.agent_training import build_agent
from offbeat.components.runs.algorithm import Agent, Algorithm, built_in
from offbeat.components.runs.data_loading import last_dataset, load_data
from offbeat.components.runs.identity import SOURCE_KEY, bound_source
from offbeat.components.runs.problem import Problem, find_simulator
from offbeat.components.runs.run import Run
from offbeat.components.runs.settings import assign
from offbeat.components.runs.stored_runs import CONTEXT_FILE, read_config, stored_scalers
from offbeat.components.training.checkpoints import Checkpoints
from offbeat.components.training.hardware import Hardware
from offbeat.components.training.health import divergence_of
from offbeat.components.training.random_state import RandomState
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed

log = logging.getLogger(__name__)


def load_agent(
    path: str | os.PathLike[str],
    algorithm: type[Algorithm] | Algorithm | None = None,
    *,
    data: Any = None,
    device: str = "cpu",
) -> Agent:
    """Build a run's agent again, in float32, and give it the state of the last checkpoint.

    Its networks work in the run's scaled units, which `load_policy(path).scalers` has, and its
    actor is in evaluation mode. Nothing that a stored file names is imported, and the folder is
    left as it is.

    Args:
        algorithm: a user's class. It need not be given if this process has already defined it.
        data: the run's data, if `build` reads it and it is no longer where the run found it.

    Example:
        >>> critics = load_agent("runs/swdg/quickstart/seed0").loss.qvalue_network  # doctest: +SKIP
    """
    folder = RunFolder(path)
    config, scalers = read_config(folder.path), stored_scalers(folder)
    if config is None or scalers is None:
        raise DataError(f"{folder.path} is not the folder of a run that has made a checkpoint.")
    given = type(algorithm) if isinstance(algorithm, Algorithm) else algorithm
    settings = _stored_algorithm(folder, config, given)
    hardware = Hardware.choose(device, "fp32", compile=False)
    run = Run(settings, folder, hardware, scalers, lambda: _stored_problem(folder, settings, data))
    streams = RandomState(hardware.device)
    callers_state = streams.state_dict()
    try:
        streams.seed(stream_seed(settings.seed, "learning"))
        agent = build_agent(run)
    finally:
        streams.load_state_dict(callers_state)
    Checkpoints(folder.checkpoints, {"optimization_stepper": agent.stepper}).load_last()
    agent.actor.eval()
    if divergence := divergence_of(folder):
        log.warning("Warning: %s diverged. %s", folder.path, divergence)
    return agent


def _stored_algorithm(
    folder: RunFolder, config: dict[str, Any], given: type[Algorithm] | None
) -> Algorithm:
    """Return the run's class, with the run's settings."""
    stored = folder.settings()
    source, name = stored.get(SOURCE_KEY), (folder.read(CONTEXT_FILE) or {}).get("algorithm_class")
    if source is None:
        classes = [getattr(built_in(), name or built_in().class_of_older_run(stored), None)]
    else:
        classes = [cls for cls in _subclasses(Algorithm) if cls.__name__ == name]
    for cls in [given] if given else classes:
        if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
            continue
        required = [
            spec.name for spec in fields(cls) if spec.default is spec.default_factory is MISSING
        ]
        algorithm = cls(**dict.fromkeys(required))  # type: ignore[arg-type]
        if bound_source(algorithm).get(SOURCE_KEY) == source and (cls in classes or source):
            assign(algorithm, config)
            return algorithm
    raise SettingError(
        f"{folder.path} was trained by {name or 'a built-in algorithm'}, and a run holds no code. "
        "Import or define that class, with the source that it had then, and pass it to load_agent."
    )


def _stored_problem(folder: RunFolder, algorithm: Algorithm, data: Any) -> Problem:
    """Return the run's data, after checking that its content is what it was."""
    stored = folder.settings()
    task = stored["data.name"] if stored["data.name"] in TASKS else None
    for dataset in _candidates(algorithm, data):
        if dataset is not None and stored["data.path"].endswith(dataset.source.fingerprint):
            return Problem(algorithm.data, dataset, task, None, find_simulator(task, dataset)[1])
    raise DataError(
        f"{type(algorithm).__name__}.build reads the data of {folder.path}, which is gone or has "
        "changed. Give it as load_agent(..., data=...)."
    )


def _candidates(algorithm: Algorithm, data: Any) -> Iterator[OfflineDataset | None]:
    if data is not None:
        is_loaded = isinstance(data, OfflineDataset)
        yield data if is_loaded else load_dataset(data, **algorithm.data.reading(), warn=False)
        return
    yield last_dataset()
    yield algorithm.own_dataset()
    with suppress(OffbeatError, OSError):
        yield load_data(algorithm.data)  # which imports no simulator


def _subclasses(cls: type[Algorithm]) -> Iterator[type[Algorithm]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
