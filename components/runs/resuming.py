"""Finding the run that a command began, and going on with the settings that it began with."""

import copy
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbeat.components.data import MINARI
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.errors import DataError
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.identity import SOURCE_KEY, bound_source
from offbeat.components.runs.origin import Command
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.settings import assign, dotted_items, flatten
from offbeat.components.runs.stored_runs import read_config
from offbeat.components.text import show
from offbeat.components.training.hardware import Hardware, has_bfloat16
from offbeat.components.training.run_folder import SETTINGS_FILE, RunFolder
from offbeat.components.world.world_file import WORLD_FOLDER

# These are recorded as they were at the start. A change alters random streams and rounding alone.
MAY_CHANGE = ("device",)

log = logging.getLogger(__name__)


def has_begun(path: Path) -> bool:
    """Return whether a run there has trained an agent or a world model."""
    parts = (RunFolder(path), RunFolder(path / WORLD_FOLDER))
    return (path / SETTINGS_FILE).is_file() and any(part.has_trained for part in parts)


def find_run(settings: Algorithm, command: Command, bound: dict[str, Any]) -> Path:
    """Return `run_dir`, or else the folder beside it in which the same command began a run.

    A folder's name has a hash of where the data lies, so it changes when a project moves. It also
    changes when a command spells out the precision that `auto` had chosen.

    Args:
        bound: the settings that affect learning, with each file given by its content.
    """
    path = Path(str(settings.run_dir)).expanduser()
    may_be_renamed = any(key.endswith(".path") or key == "precision" for key in command.named or ())
    if has_begun(path) or not may_be_renamed:
        return path
    others = list(
        _runs_of(command, settings, bound, sorted(path.parents[1].glob(f"*/{path.name}")))
    )
    for folder in others:
        if settings.precision in ("auto", folder.settings()["precision"]):
            return folder.path
    for folder in (folder for folder in others if not (folder.path / "result.json").exists()):
        log.warning(
            "Starting a new run. The unfinished one in %s differs only in its precision, which "
            "cannot change. To go on with that one, set precision=%s.",
            folder.path,
            folder.settings()["precision"],
        )
    return path


def keep_settings(settings: Algorithm, command: Command, files: Collection[str]) -> list[str]:
    """Give `settings` the run's own value wherever a default has moved, and return those keys.

    Args:
        files: the keys that a run stores by a file's content, and not by their values.
    """
    folder, now = RunFolder(str(settings.run_dir)), flatten(settings)
    stored = folder.settings()
    if stored.get(SOURCE_KEY) != bound_source(settings).get(SOURCE_KEY):
        return []  # it is another algorithm's, and will be refused
    defaults = (_defaults(folder, command) & now.keys()) - {*files, *MAY_CHANGE, "precision"}
    moved = sorted(key for key in defaults if stored[key] != now[key])
    for key in moved:
        log.warning(
            "This run keeps %s=%s, with which it began. A new one would have %s.",
            key,
            show(stored[key]),
            show(now[key]),
        )
        assign(settings, {key: stored[key]})
    return moved


def choose_hardware(settings: Algorithm, began_in: str | None) -> Hardware:
    """With `precision=auto`, a run that has begun keeps the precision that it began in."""
    if began_in is None or settings.precision not in ("auto", began_in):
        return Hardware.choose(settings.device, settings.precision, settings.compile)
    hardware = Hardware.choose(settings.device, "fp32", settings.compile)
    if began_in == "bf16" and not has_bfloat16(hardware.device):
        log.warning("This run began in bfloat16 and keeps it, which is slow on this device.")
    return replace(hardware, precision=began_in)


def affecting_learning(settings: Algorithm, problem: Problem) -> dict[str, Any]:
    """Return the settings that a run is bound to, in which the data counts by its content."""
    free = settings.operational()
    values = {key: value for key, value in flatten(settings).items() if key not in free}
    return values | {
        "data.path": f"data with SHA-256 {problem.dataset.source.fingerprint}",
        "data.name": MINARI if str(problem.task).startswith(MINARI) else problem.task,
    }


def may_change(settings: Algorithm, problem: Problem) -> tuple[str, ...]:
    """Return the bound settings that are not compared when a run resumes.

    A Minari dataset's own simulator may break or be mended in the meantime. The run has stored what
    it took from there: the action limits and the step limit.
    """
    source = problem.dataset.source
    uses_own_simulator = source.kind == "minari" and settings.data.name in (None, source.task)
    return (*MAY_CHANGE, "data.name") if uses_own_simulator else MAY_CHANGE


def keep_unlinked_identity(dataset: OfflineDataset, began: dict[str, Any]) -> None:
    """A run from before 0.4 knows an HDF5 file with links by that file's own hash alone."""
    unlinked = replace(dataset.source, linked="")
    if str(began.get("data.path")).endswith(unlinked.fingerprint):
        dataset.source = unlinked


def keep_without_simulator(settings: Algorithm, problem: Problem, began: dict[str, Any]) -> Problem:
    """Return the problem of a run that began before its file was known to be NeoRL-2's."""
    if problem.dataset.source.kind not in ("neorl2", "validation") or began["data.name"]:
        return problem
    dataset = copy.copy(problem.dataset)  # later runs in this process share the original
    dataset.source = replace(dataset.source, task=None)
    return Problem.load(settings.data, settings.eval.env, dataset)


def _runs_of(
    command: Command, settings: Algorithm, bound: dict[str, Any], paths: list[Path]
) -> Iterator[RunFolder]:
    """Yield the runs that this command may have begun, whatever their precision."""
    for folder in map(RunFolder, filter(has_begun, paths)):
        with suppress(DataError):  # another run's damage is not this one's trouble
            stored = folder.settings()
            free = _defaults(folder, command) - {"data.path", "data.name", SOURCE_KEY}
            compared = (stored.keys() | bound.keys()) - free - {*MAY_CHANGE, "precision"}
            is_same = all(stored.get(key) == bound.get(key) for key in compared)
            if is_same and _is_named_alike(folder, command, settings):
                yield folder


def _is_named_alike(folder: RunFolder, command: Command, settings: Algorithm) -> bool:
    """Return whether the name would be the same, but for where files lie and a new precision."""
    named, now = set(command.named or ()), flatten(settings)
    if began := folder.command():
        named_then = set(began["named"] or ())
        if began["choices"].get("preset") != command.choices["preset"]:
            return False
        if named_then not in (named, named - {"precision"}):
            return False
    config = None
    with suppress(DataError):
        config = read_config(folder.path)
    if config is None:
        return began is not None
    then = dict(dotted_items(config))
    if then.get("precision") != "auto" and "precision" not in named:
        return False
    for key in named & now.keys():
        if key.endswith(".path") and Path(str(then.get(key))).name != Path(str(now[key])).name:
            return False
        if key in settings.operational() and then.get(key) != now[key]:  # it was swept
            return False
    return True


def _defaults(folder: RunFolder, command: Command) -> set[str]:
    """Return the stored settings that the user left to the preset, both then and now."""
    stored, recorded = folder.settings(), folder.command()
    if recorded is None:
        # A run from before 0.4 does not say. Only one default has moved since then.
        is_fast = stored.get("anchor.start") is not None
        left = {"target"} if stored.get("target") == "entering" and not is_fast else set()
    elif (began := Command(**recorded)).has_the_choices_of(command):
        left = {key for key in stored if not began.sets(key)}
    else:
        left = set()
    return {key for key in left if not command.sets(key)}
