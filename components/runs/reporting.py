"""Reading stored runs as the records of a report."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbeat.components.analysis.report.curves import PANELS
from offbeat.components.analysis.report.records import Data, RunRecord, load_records
from offbeat.components.analysis.report.writer import PAGE, RECORDS
from offbeat.components.envs.tasks import TASKS
from offbeat.components.errors import DataError
from offbeat.components.runs.identity import is_told_elsewhere
from offbeat.components.runs.stored_runs import CONTEXT_FILE, find_runs, stored_config
from offbeat.components.training.health import divergence_of, q_outputs_of, warnings_of
from offbeat.components.training.metrics import read_metric
from offbeat.components.training.run_folder import RunFolder

POINTS = 200  # of a curve, at most

# From an older run's settings and its benchmark to the identity that it did not record.
Migration = Callable[[dict[str, Any], str | None], dict[str, Any]]

log = logging.getLogger(__name__)


def read_runs(paths: Sequence[Path], migration: Migration) -> list[RunRecord]:
    """Return a record for each run in these folders, earlier reports or their `runs.json`."""
    return _with_known_origins(list(_collect(paths, migration)))


def _collect(paths: Sequence[Path], migration: Migration) -> Iterator[RunRecord]:
    seen: set[Path] = set()
    for path in (path.expanduser() for path in paths):
        is_report = (path / PAGE).is_file() and (path / RECORDS).is_file()
        for found in (
            [path / RECORDS] if is_report else [path] if path.is_file() else find_runs(path)
        ):
            if found.resolve() not in seen:
                seen.add(found.resolve())
                yield from load_records(found) if found.is_file() else _read_run(found, migration)


def _read_run(path: Path, migration: Migration) -> Iterator[RunRecord]:
    folder, config = RunFolder(path), stored_config(path)
    if config is None or config.get("world", {}).get("only"):
        log.warning("%s is left out: no algorithm has begun to train an agent there.", path)
        return
    try:
        yield _record(folder, config, migration)
    except (LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged: one of its files lacks {error}.") from None


def _record(folder: RunFolder, config: dict[str, Any], migration: Migration) -> RunRecord:
    settings, result = folder.settings(), folder.result()
    context = result or folder.read(CONTEXT_FILE) or {}
    was_stopped = bool(result and result.get("stopped"))
    wanted = (result if result and not was_stopped else config["train"])["updates"]
    data = _data(settings, config, context)
    learning = settings | {"train.updates": wanted}
    identity = context if "algorithm" in context else migration(learning, data.benchmark)
    names = [name for metrics in PANELS.values() for name in metrics]
    curves = {name: _thinned(rows) for name in names if (rows := read_metric(folder.path, name))}
    if not curves.keys() & {"train/q", "train/q_real"}:  # an algorithm may have its own name for Q
        logged_q = (read_metric(folder.path, f"train/{name}") for name in q_outputs_of(folder))
        curves |= {"train/q": _thinned(rows)} if (rows := next(filter(None, logged_q), [])) else {}
    evaluation = (result["evaluation"] or {}) if result else config["eval"]
    conditions = {
        "precision": settings["precision"],
        "device": settings["device"],
        "episodes": evaluation.get("episodes", 0),
    } | {name: context["versions"][name] for name in ("offbeat", "torch", "mujoco") if context}
    files = {
        "world model": settings.get("world.path"),
        "simulator file": context.get("code_sha256"),
    }
    conditions |= {key: text.rpartition(" ")[2][:8] for key, text in files.items() if text}
    logged = max((int(curve[0][-1]) for curve in curves.values()), default=0)
    outcome = _lowest_evaluation(folder) if was_stopped else result or {}
    return RunRecord(
        name=_name(folder.path),
        data=data,
        method=identity["algorithm"],
        preset=identity["preset"],
        changes=identity["overrides"],
        source_sha256=identity.get("source_sha256"),
        settings={
            key: value
            for key, value in learning.items()
            if not (is_told_elsewhere(key) or key.endswith(".path"))
        },
        seed=settings["seed"],
        finished=result is not None,
        updates=wanted if result and not was_stopped else logged,
        episode_return=outcome.get("return"),
        score=outcome.get("score"),
        conditions=conditions,
        warnings=warnings_of(folder),
        curves=curves,
        divergence=divergence_of(folder) if result else None,
    )


def _lowest_evaluation(folder: RunFolder) -> dict[str, float | None]:
    """Return the figures of a run that has no last policy to score, as it stopped on NaN."""
    return {
        name: min((value for _, value in read_metric(folder.path, f"eval/{name}")), default=None)
        for name in ("return", "score")
    }


def _name(path: Path) -> str:
    """Return a run's name. A page is passed around, so it does not show this machine's paths."""
    path = path.resolve()
    is_below = Path.cwd() in path.parents
    return str(path.relative_to(Path.cwd()) if is_below else Path(*path.parts[1:][-2:]))


def _data(settings: dict[str, Any], config: dict[str, Any], context: dict[str, Any]) -> Data:
    fingerprint, task = settings["data.path"].rpartition(" ")[2], settings["data.name"]
    if not context:
        return Data(Path(str(config["data"].path or task)).name, "unknown", fingerprint, None, None)
    name, kind = context["dataset"]["name"], context["dataset"]["kind"]
    if kind == "replica":  # of its own task, whichever preset read it
        described = re.findall(r"\(a replica of (.*), not the", context["dataset"]["description"])
        name = context["dataset"].get("replica_of") or described[-1]  # before 0.4, only described
    names_itself = kind in ("replica", "d4rl", "neorl", "neorl2")
    benchmark = name if names_itself else task if kind == "file" else None
    is_scored_there = benchmark in TASKS and TASKS[benchmark].simulator == context["simulator"]
    return Data(
        name, kind, fingerprint, benchmark if is_scored_there else None, context["simulator"]
    )


def _with_known_origins(records: list[RunRecord]) -> list[RunRecord]:
    """Give the same data one name, whatever each copy of the file was called."""
    named = {run.data.fingerprint: run.data for run in records if run.data.kind != "unknown"}
    for run in records:
        known = named.get(run.data.fingerprint, run.data)
        run.data = known if run.data.kind == "unknown" else replace(run.data, name=known.name)
    return records


def _thinned(rows: list[tuple[int, float]]) -> list[list[float]]:
    """Return at most `POINTS` of a curve's rows, the last one among them."""
    kept = rows[:: -math.ceil(len(rows) / POINTS)][::-1]
    return [[step for step, _ in kept], [float(f"{value:.5g}") for _, value in kept]]
