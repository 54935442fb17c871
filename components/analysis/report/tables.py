"""The tables of a report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from offbeat.components.analysis.markup import Cell, Table
from offbeat.components.analysis.report.groups import ORIGINS, Group
from offbeat.components.analysis.report.published import CAVEATS, NEORL2, caveats, published_scores
from offbeat.components.analysis.report.statistics import Estimate, interquartile_mean
from offbeat.components.text import show

SCORES = (
    "The mean over seeds of each run's last evaluation, with a 95% percentile bootstrap interval. "
    "With fewer than five seeds it is too narrow. A method is its dataset's preset, but for the "
    "settings that it names."
)
DIVERGED = (
    " A run that diverged counts as a failed seed: with its last evaluation, or with its lowest if "
    "values that were not finite stopped it."
)
ACROSS = (
    "The interquartile mean of the runs' normalised scores, each dataset weighing the same, with a "
    "95% bootstrap interval stratified by dataset. Published files, replicas and other data are "
    "kept apart. Rows can be compared only if they cover the same datasets."
)


def report_tables(groups: Sequence[Group], numbered: dict[str, str]) -> dict[str, Table]:
    """Return the report's tables, keyed by the names of their CSV files."""
    published = [group.published for group in groups if group.published]
    has_diverged = any(run.divergence for group in groups for run in group.runs)
    interval = ["95% low", "95% high"]
    return {
        "scores": Table(
            "Final scores",
            " ".join([SCORES + (DIVERGED if has_diverged else ""), *caveats(published)]),
            ["Dataset", "Method", "Updates", "Seeds", "Score", *interval, "Published", "Notes"],
            [_score_row(group) for group in groups],
            ends_in_notes=True,
        ),
        "published": _neorl2_table(groups),
        "across": Table(
            "Across datasets",
            ACROSS,
            ["Method", "Data", "Runs", "IQM", *interval, "Datasets"],
            list(_across(groups)),
            ends_in_notes=True,
        ),
        "variants": Table(
            "Variants",
            "What each changes in its preset.",
            ["Method", "Settings"],
            [list(row) for row in numbered.items()],
        ),
        "runs": Table(
            "Every run",
            "Only a run that is marked as counted enters the tables above.",
            ["Dataset", "Method", "Seed", "Updates", "Return", "Score", "Status", "Run"],
            [row for group in groups for row in _run_rows(group)],
        ),
        "conditions": Table(
            "Conditions",
            "How the runs were made and scored.",
            ["Item", "Values"],
            list(_conditions(groups)),
        ),
        "warnings": Table(
            "Warnings",
            "What the runs said as they trained.",
            ["Run", "Warning"],
            list(_warnings(groups)),
        ),
    }


def _cells(estimate: Estimate | None) -> list[Cell]:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _score_row(group: Group) -> list[Cell]:
    counted = group.counted
    return [
        group.dataset,
        group.method,
        max((run.updates for run in counted), default=None),
        len(counted),
        *_cells(group.mean),
        group.published.score if group.published else None,
        "; ".join(group.notes()),
    ]


def _neorl2_table(groups: Sequence[Group]) -> Table:
    """Return every method's published score on the NeoRL-2 files that these runs trained on."""
    scores = {key: row.score for key, row in published_scores().items() if row.paper == NEORL2}
    methods = list(dict.fromkeys(method for _, method in scores))
    trained_on = {group.data.benchmark for group in groups if group.data.kind == "neorl2"}
    return Table(
        "Published scores on the same data",
        CAVEATS[NEORL2],
        ["Dataset", *methods],
        [
            [dataset, *(scores.get((dataset, method)) for method in methods)]
            for dataset in sorted(filter(None, trained_on))
        ],
    )


def _across(groups: Sequence[Group]) -> Iterator[list[Cell]]:
    pools = defaultdict(list)
    for group in groups:
        if group.counted and group.is_normalised:
            pools[ORIGINS.get(group.data.kind) or "published files", group.method].append(group)
    for (origin, method), pool in sorted(pools.items()):
        if len(pool) > 1:
            scores = [group.values for group in pool]
            datasets = f"{len(pool)}: " + ", ".join(group.dataset for group in pool)
            runs = sum(map(len, scores))
            yield [method, origin, runs, *_cells(interquartile_mean(scores)), datasets]


def _run_rows(group: Group) -> Iterator[list[Cell]]:
    for index, run in enumerate(group.runs):
        numbers = [run.seed, run.updates, run.episode_return, run.score]
        yield [
            group.dataset,
            group.method,
            *numbers,
            group.left_out.get(index, "diverged, counted" if run.divergence else "counted"),
            run.name,
        ]


def _warnings(groups: Sequence[Group]) -> Iterator[list[Cell]]:
    for run in (run for group in groups for run in group.runs):
        for text in run.warnings:
            yield [run.name, text]
        if run.divergence:
            yield [run.name, f"Diverged. {run.divergence}"]


def _conditions(groups: Sequence[Group]) -> Iterator[list[Cell]]:
    values_by_key = defaultdict(set)
    for run in (run for group in groups for run in group.runs):
        for key, value in run.conditions.items():
            values_by_key[key].add(show(value))
    for key, values in values_by_key.items():
        yield [key, ", ".join(sorted(values))]
