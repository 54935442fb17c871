"""Which runs may be averaged, under what names, and what a reader must be told about them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from offbeat.components.analysis.report.published import PublishedScore, published_scores
from offbeat.components.analysis.report.records import Data, RunRecord
from offbeat.components.analysis.report.statistics import Estimate, mean_over_seeds
from offbeat.components.text import show

Variant = tuple[str, tuple[str, ...]]  # a method, and its changes as key=value
GroupKey = tuple[Data, str, tuple[str, ...]]

LONGEST_NAME = 60  # a method with more changes than fit gets a number
ORIGINS = {
    "d4rl": "",
    "neorl": "",
    "neorl2": "",
    "validation": "validation file",
    "minari": "Minari",
    "replica": "replica",
    "file": "local file",
    "arrays": "made in memory",
    "unknown": "origin not recorded",
}


@dataclass
class Group:
    """The runs of one method on one dataset. They differ in their seeds alone."""

    dataset: str
    method: str
    runs: list[RunRecord]
    left_out: dict[int, str] = field(default_factory=dict)  # why, by place in `runs`

    def __post_init__(self) -> None:
        self.runs.sort(key=lambda run: (run.seed, run.name))
        seeds: set[int] = set()
        for place, run in enumerate(self.runs):
            if not run.finished:
                self.left_out[place] = "unfinished"
            elif run.episode_return is None:
                self.left_out[place] = "diverged unscored" if run.divergence else "not evaluated"
            elif run.seed in seeds:
                self.left_out[place] = "repeats a seed"
            else:
                seeds.add(run.seed)

    @property
    def data(self) -> Data:
        return self.runs[0].data

    @property
    def counted(self) -> list[RunRecord]:
        return [run for place, run in enumerate(self.runs) if place not in self.left_out]

    @property
    def is_normalised(self) -> bool:
        return all(run.score is not None for run in self.counted)

    @property
    def values(self) -> list[Any]:
        return [run.score if self.is_normalised else run.episode_return for run in self.counted]

    @property
    def mean(self) -> Estimate | None:
        return mean_over_seeds(self.values) if self.values else None

    @property
    def published(self) -> PublishedScore | None:
        """The paper's score of this very method. A user's class has none, whatever its name."""
        run = self.runs[0]
        if run.source_sha256:
            return None
        return published_scores().get((self.data.benchmark, run.method))

    def notes(self) -> Iterator[str]:
        if failed := sum(bool(run.divergence) for run in self.runs):
            yield f"{failed} of {len(self.runs)} diverged"
        reasons = list(self.left_out.values())
        for why in dict.fromkeys(reasons):
            yield f"{reasons.count(why)} left out: {why}"
        if not self.is_normalised:
            yield "raw return"
        for key in dict.fromkeys(key for run in self.counted for key in run.conditions):
            if len(seen := {show(run.conditions.get(key)) for run in self.counted}) > 1:
                yield f"mixed {key}: {', '.join(sorted(seen))}"
        if warned := sum(bool(run.warnings) and not run.divergence for run in self.runs):
            yield f"{warned} warned"


def group_runs(records: Sequence[RunRecord]) -> tuple[list[Group], dict[str, str]]:
    """The groups in order, and the settings behind each method that is named by a number."""
    by_precision = len({run.conditions["precision"] for run in records}) > 1
    published = {method for _, method in published_scores()}
    sources = defaultdict(set)
    for run in records:
        sources[run.method].add(run.source_sha256)
    members: dict[GroupKey, list[RunRecord]] = defaultdict(list)
    for run in records:
        method, shown = run.method, dict(run.changes)
        if run.source_sha256 and len(sources[method] - {None}) > 1:
            shown["source"] = run.source_sha256[:8]
        if run.source_sha256 and (method in published or None in sources[method]):
            method += " (own)"
        if by_precision:
            shown["precision"] = run.conditions["precision"]
        members[run.data, method, _as_settings(shown)].append(run)
    parts = [part for key, runs in members.items() for part in _split_by_settings(key, runs)]
    members = defaultdict(list)
    for key, runs in parts:
        members[key] += runs
    datasets = _dataset_names(data for data, _, _ in members)
    methods, numbered = _method_names({(method, settings) for _, method, settings in members})
    ordered = sorted(members, key=lambda key: (datasets[key[0]], *key[1:]))
    return [Group(datasets[key[0]], methods[key[1:]], members[key]) for key in ordered], numbered


def _as_settings(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(f"{key}={show(value)}" for key, value in sorted(values.items()))


def _split_by_settings(
    key: GroupKey, runs: list[RunRecord]
) -> Iterable[tuple[GroupKey, list[RunRecord]]]:
    """Keep apart runs of one name whose settings differ, as when a default has moved."""
    known = [run.settings for run in runs if run.settings is not None]
    names = {name for settings in known for name in settings}
    differing = [name for name in names if len({show(values.get(name)) for values in known}) > 1]
    parts: dict[GroupKey, list[RunRecord]] = defaultdict(list)
    for run in runs:
        values = {name: run.settings.get(name) for name in differing} if run.settings else {}
        parts[key[0], key[1], tuple(sorted({*key[2], *_as_settings(values)}))].append(run)
    return parts.items()


def _method_names(variants: set[Variant]) -> tuple[dict[Variant, str], dict[str, str]]:
    names: dict[Variant, str] = {}
    numbered: dict[str, str] = {}
    for method, settings in sorted(variants):
        name = ", ".join([method, *settings])
        if len(name) > LONGEST_NAME:
            kin = [own for other, own in variants if other == method]
            telling = [one for one in settings if not all(one in own for own in kin)]
            number = f"{method}, variant {len(numbered) + 1}"
            name = ", ".join([number, *telling])
            name = number if len(name) > LONGEST_NAME else name
            numbered[name] = ", ".join(settings)
        names[method, settings] = name
    return names, numbered


def _dataset_names(datasets: Iterable[Data]) -> dict[Data, str]:
    """No two alike."""
    distinct = set(datasets)
    names = {}
    for data in distinct:
        namesakes = [own for own in distinct if (own.name, own.kind) == (data.name, data.kind)]
        marks = [ORIGINS.get(data.kind, data.kind)]
        if len({own.fingerprint for own in namesakes}) > 1:
            marks.append(data.fingerprint[:8])
        if len({own.simulator for own in namesakes}) > 1:
            marks.append(f"in {data.simulator or 'no simulator'}")
        if data.benchmark not in (None, data.name):
            marks.append(f"as {data.benchmark}")
        names[data] = f"{data.name} ({', '.join(filter(None, marks))})".removesuffix(" ()")
    return names
