"""The scores that papers report, and what a reader must know before comparing with them."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

NEORL2 = "NeoRL-2"
_METHOD_PAPERS = (
    "Published scores are on the real files, at the papers' full settings and lengths. SWDG's and "
    "EDAC's are from the SWDG paper (5 seeds). NEUBAY's used the LRU, and are second-hand and "
    "approximate."
)
CAVEATS = {
    "SWDG": _METHOD_PAPERS,
    "NEUBAY": _METHOD_PAPERS,
    NEORL2: (
        "NeoRL-2's scores (Gao et al., 2025) are of its authors' implementations, on the published "
        "training files. Each is the mean of 3 seeds at the best settings of a search that was "
        "scored in the simulator, which favours it over a run with fixed settings."
    ),
}


@dataclass(frozen=True)
class PublishedScore:
    score: float
    paper: str  # a key of `CAVEATS`


@cache
def published_scores() -> dict[tuple[str | None, str], PublishedScore]:
    """Return every published score, by its dataset and its method."""
    table = files("offbeat.components.analysis.report").joinpath("published.csv").read_text()
    return {
        (row["dataset"], row["method"]): PublishedScore(float(row["score"]), row["paper"])
        for row in csv.DictReader(table.splitlines())
    }


def caveats(scores: Iterable[PublishedScore]) -> list[str]:
    """Return the caveats that go with these scores, each once."""
    papers = {score.paper for score in scores}
    return list(dict.fromkeys(text for paper, text in CAVEATS.items() if paper in papers))
