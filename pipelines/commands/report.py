"""Turn runs into one HTML page, and tables in Markdown, CSV and LaTeX."""

import argparse
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offbeat.components import RunFolder
from offbeat.components.analysis.report.curves import PANELS
from offbeat.components.analysis.report.records import Data, RunRecord, load_records
from offbeat.components.analysis.report.writer import PAGE, RECORDS, write_report
from offbeat.components.envs.tasks import TASKS
from offbeat.components.errors import DataError
from offbeat.components.runs.results import CONTEXT_FILE
from offbeat.components.runs.stored_runs import find_runs, stored_config
from offbeat.components.training.health import divergence_of, warnings_of
from offbeat.components.training.metrics import read_metric
from offbeat.pipelines.commands.console import console
from offbeat.pipelines.launch.older_runs import describe_settings

POINTS = 200  # of a curve, at most

log = logging.getLogger("offbeat.pipelines")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        help=f"runs' folders, folders of them, or a report's {RECORDS}",
    )
    parser.add_argument("--output", type=Path, default=Path("report"), help="a folder")
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() in (".html", ".htm"):
        parser.error(f"--output names a folder, which gets {PAGE} and the tables")

    with console():
        records, folder = list(collect(arguments.runs)), arguments.output.expanduser()
        if not records:
            raise DataError("None of these runs has begun to train an agent.")
        tables = write_report(_with_known_origins(records), folder)
        print("\n".join(tables[name].text() for name in ("scores", "across") if tables[name].rows))
        print(f"The page is {folder / PAGE}, with the tables beside it.")


def collect(paths: Sequence[Path]) -> Iterator[RunRecord]:
    seen: set[Path] = set()
    for path in (path.expanduser() for path in paths):
        is_report = (path / PAGE).is_file() and (path / RECORDS).is_file()
        for found in (
            [path / RECORDS] if is_report else [path] if path.is_file() else find_runs(path)
        ):
            if found.resolve() not in seen:
                seen.add(found.resolve())
                yield from load_records(found) if found.is_file() else _read_run(found)


def _read_run(path: Path) -> Iterator[RunRecord]:
    folder, config = RunFolder(path), stored_config(path)
    if config is None or config.get("world", {}).get("only"):
        log.warning("%s is left out: no pipeline has begun to train an agent there.", path)
        return
    try:
        yield _record(folder, config)
    except (LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged: one of its files lacks {error}.") from None


def _record(folder: RunFolder, config: dict[str, Any]) -> RunRecord:
    settings, result = folder.settings(), folder.result()
    context = result or folder.read(CONTEXT_FILE) or {}
    was_stopped = bool(result and result.get("stopped"))
    wanted = (result if result and not was_stopped else config["train"])["updates"]
    data = _data(settings, config, context)
    method, preset, changes = describe_settings(
        settings | {"train.updates": wanted}, data.benchmark
    )
    names = [name for own in PANELS.values() for name in own]
    curves = {name: _thinned(rows) for name in names if (rows := read_metric(folder.path, name))}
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
        method=method,
        preset=preset,
        changes=changes,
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
    """A page is passed around, so it does not show where the runs lie on this machine."""
    path = path.resolve()
    is_below = Path.cwd() in path.parents
    return str(path.relative_to(Path.cwd()) if is_below else Path(*path.parts[1:][-2:]))


def _data(settings: dict[str, Any], config: dict[str, Any], context: dict[str, Any]) -> Data:
    fingerprint, task = settings["data.path"].rpartition(" ")[2], settings["data.name"]
    if not context:
        return Data(Path(config["data"].path or str(task)).name, "unknown", fingerprint, None, None)
    name, kind = context["dataset"]["name"], context["dataset"]["kind"]
    if kind == "replica":  # of its own task, whichever preset read it
        name = re.findall(r"\(a replica of (.*), not the", context["dataset"]["description"])[-1]
    benchmark = name if kind in ("replica", "d4rl", "neorl") else task if kind == "file" else None
    is_scored_there = benchmark in TASKS and TASKS[benchmark].simulator == context["simulator"]
    return Data(
        name, kind, fingerprint, benchmark if is_scored_there else None, context["simulator"]
    )


def _with_known_origins(records: list[RunRecord]) -> list[RunRecord]:
    """The same content goes under one name, whatever each copy of the file was called."""
    named = {own.data.fingerprint: own.data for own in records if own.data.kind != "unknown"}
    for run in records:
        known = named.get(run.data.fingerprint, run.data)
        run.data = known if run.data.kind == "unknown" else replace(run.data, name=known.name)
    return records


def _thinned(rows: list[tuple[int, float]]) -> list[list[float]]:
    """Counted from the end, which is always kept."""
    kept = rows[:: -math.ceil(len(rows) / POINTS)][::-1]
    return [[step for step, _ in kept], [float(f"{value:.5g}") for _, value in kept]]


if __name__ == "__main__":
    main()
