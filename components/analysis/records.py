"""What a report needs of a run, and the small file that keeps it without the run."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from offbeat.components.errors import DataError
from offbeat.components.files import check_version, write_whole

FORMAT_VERSION = 1
WHAT = "offbeat_runs"


@dataclass(frozen=True)
class Data:
    """What was learned from, and where it was scored. Runs are pooled only if all of it agrees."""

    name: str
    kind: str  # as in `Source`, or "unknown"
    fingerprint: str
    benchmark: str | None  # the dataset that it is, or stands in for
    simulator: str | None


@dataclass
class RunRecord:
    name: str
    data: Data
    method: str
    preset: str
    changes: dict[str, Any]  # the settings that differ from the preset's
    seed: int
    finished: bool
    updates: int  # so far
    episode_return: float | None
    score: float | None
    conditions: dict[str, Any]  # how it was run and scored: the precision, versions and so on
    warnings: list[str]
    curves: dict[str, list[list[float]]]  # [updates, values] of each metric


def save_records(path: Path, records: Iterable[RunRecord]) -> None:
    """One run a line."""
    runs = ",\n".join(json.dumps(asdict(own), separators=(",", ":")) for own in records)
    write_whole(path, f'{{"{WHAT}": {FORMAT_VERSION}, "runs": [\n{runs}\n]}}\n')


def load_records(path: Path) -> list[RunRecord]:
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content[WHAT], FORMAT_VERSION)
        return [RunRecord(**own | {"data": Data(**own["data"])}) for own in content["runs"]]
    except DataError:
        raise
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{path} is not the runs.json of a report, or is damaged. Name a run's folder, or a "
            "folder that holds runs."
        ) from None
