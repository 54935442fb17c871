"""Draw one dataset's learning, Q and horizon curves as SVG."""

import io
import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from offbeat.components.analysis.markup import plain
from offbeat.components.analysis.report.groups import Group
from offbeat.components.analysis.report.records import RunRecord

# A panel shows the first of its metrics that a run has.
PANELS = {
    "Score": ("eval/score",),
    "Return": ("eval/return",),
    "Q at logged actions": ("train/q", "train/q_real"),
    "Median imagined horizon": ("rollouts/horizon_median",),
}
CAPTION = (
    "A thick line is the mean of the counted runs, and each thin one is a run. Dotted runs are not "
    "counted. A dashed level is the published score. Q is in the units that each method learns in."
)
# The browser draws the text, so that any script shows. A salt makes the file repeatable.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "offbeat",
    "text.parse_math": False,
}


def draw_curves(groups: Sequence[Group]) -> str | None:
    """Return the groups' curves as SVG text, or None if nothing has been logged yet."""
    runs = [run for group in groups for run in group.runs]
    titles = [title for title in PANELS if any(_curve(run, title) for run in runs)]
    titles = [title for title in titles if title != "Return" or "Score" not in titles]
    if not titles:
        return None
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        size = (max(8, 4.2 * len(titles)), 3.2 + 0.12 * len(groups))
        figure, colours = Figure(figsize=size, layout="constrained"), _colours(len(groups))
        for axes, title in zip(
            figure.subplots(1, len(titles), squeeze=False)[0], titles, strict=True
        ):
            axes.set(title=title, xlabel="Updates")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
            for group, colour in zip(groups, colours, strict=True):
                _draw_group(axes, group, title, colour)
            _rescale_if_diverged(axes)
        figure.legend(
            [Line2D([], [], color=colour, linewidth=2) for colour in colours],
            [plain(group.method) for group in groups],
            loc="outside lower center",
            ncols=2,
            frameon=False,
            fontsize="small",
        )
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _colours(count: int) -> list[Any]:
    return [
        mpl.colormaps["tab10"](index) if count <= 10 else mpl.colormaps["turbo"](index / count)
        for index in range(count)
    ]


def _curve(run: RunRecord, title: str) -> list[list[float]] | None:
    return next((run.curves[name] for name in PANELS[title] if name in run.curves), None)


def _draw_group(axes: Any, group: Group, title: str, colour: Any) -> None:
    for index, run in enumerate(group.runs):
        if curve := _curve(run, title):
            dashes, alpha = (":", 0.9) if index in group.left_out else ("-", 0.35)
            marker = "." if len(curve[0]) == 1 else None
            axes.plot(
                *curve, linestyle=dashes, marker=marker, color=colour, linewidth=0.9, alpha=alpha
            )
    if curves := [curve for run in group.counted if (curve := _curve(run, title))]:
        steps = reduce(np.intersect1d, (np.array(curve[0]) for curve in curves))
        mean = np.mean([np.interp(steps, curve[0], curve[1]) for curve in curves], axis=0)
        axes.plot(steps, mean, color=colour, linewidth=1.8)
    if title == "Score" and group.published is not None:
        axes.axhline(group.published.score, color=colour, linestyle="--", linewidth=0.9)


def _rescale_if_diverged(axes: Any) -> None:
    """Switch to a symlog axis if one diverged run would flatten all the other curves."""
    sizes = [np.abs(line.get_ydata()).max() for line in axes.lines if len(line.get_ydata())]
    if sizes and max(sizes) > max(1e4, 100 * min(sizes)):
        axes.set_yscale("symlog", linthresh=100)
