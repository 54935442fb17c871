"""The summary of a run that a report needs, and the JSON file that stores such summaries."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from offbeat.components.errors import DataError
from offbeat.components.files import check_version, write_atomic

FORMAT_VERSION = 2
WHAT = "offbeat_runs"


@dataclass(frozen=True)
class Data:
    """A run's dataset and simulator. Runs are pooled only if every field agrees."""

    name: str
    kind: str  # as in `Source`, or "unknown"
    fingerprint: str
    benchmark: str | None  # the dataset that it is, or stands in for
    simulator: str | None


@dataclass
class RunRecord:
    """One run's settings, scores and learning curves."""

    name: str
    data: Data
    method: str
    preset: str | None
    changes: dict[str, Any]  # the settings that differ from the preset's
    seed: int
    finished: bool  # it has a result: it made all its updates, or was stopped as it diverged
    updates: int  # so far
    episode_return: float | None
    score: float | None
    conditions: dict[str, Any]  # how it was run and scored: the precision, versions and so on
    warnings: list[str]
    curves: dict[str, list[list[float]]]  # [updates, values] of each metric
    divergence: str | None = None  # a description of the divergence, if any
    source_sha256: str | None = None  # of a user's class; None for one of Offbeat's
    settings: dict[str, Any] | None = None  # all that affect learning, where they are known


def save_records(path: Path, records: Iterable[RunRecord]) -> None:
    """Write the records as JSON, one run per line."""
    runs = ",\n".join(json.dumps(asdict(record), separators=(",", ":")) for record in records)
    write_atomic(path, f'{{"{WHAT}": {FORMAT_VERSION}, "runs": [\n{runs}\n]}}\n')


def load_records(path: Path) -> list[RunRecord]:
    """Read a file that `save_records` wrote, upgrading records of version 1."""
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content[WHAT], FORMAT_VERSION)
        runs = [RunRecord(**row | {"data": Data(**row["data"])}) for row in content["runs"]]
        return [_upgraded(run) for run in runs] if content[WHAT] == 1 else runs
    except DataError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(
            f"{path} is not the runs.json of a report, or is damaged. Name a run's folder, or a "
            "folder that holds runs."
        ) from None


def _upgraded(run: RunRecord) -> RunRecord:
    """Upgrade a version 1 record, whose changes are relative to presets with `target=entering`.

    Version 1 also lacks `divergence`, so the range that Q left is parsed from its warning.
    """
    is_fast = run.changes.get("recipe", "fast" if run.preset == "custom" else "paper") == "fast"
    if run.method != "NEUBAY" and not is_fast:
        target = run.changes.pop("target", "entering")
        if target != "previous" and run.method == "SWDG":  # with no window, all targets are one
            run.changes["target"] = target
    for warning in run.warnings if run.finished else ():
        if match := re.search(r"(train/q\w*) is .* allow only (\S+) to (\S+)\. ", warning):
            low, high = float(match[2]), float(match[3])
            margin = 0.05 * max(high - low, 1)
            *_, (updates, q) = zip(*run.curves[match[1]], strict=True)
            if not low - margin <= q <= high + margin:
                run.divergence = (
                    f"At update {int(updates):,}, {match[1]} is {q:.4g}, but the rewards, the "
                    f"discount and the entropy allow only {low:.4g} to {high:.4g}."
                )
    return run
