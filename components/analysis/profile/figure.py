"""Plot a dataset's returns, episode lengths and actions."""

from pathlib import Path
from typing import Any

import numpy as np

from offbeat.components.analysis.figures import panels
from offbeat.components.analysis.markup import plain
from offbeat.components.analysis.profile.dataset_profile import Episodes
from offbeat.components.data.dataset import OfflineDataset

BINS, NAMED = 40, 12


def draw_profile(dataset: OfflineDataset, profile: dict[str, Any], path: Path) -> None:
    """Save the figure of a dataset and its `profile_dataset` summary at `path`."""
    episodes, end_labels = Episodes.of(dataset[:]), ["terminated", "truncated"]
    with panels(path, 4, plain(str(dataset.source))) as (returns, lengths, order, actions):
        for axes, values, label in (
            (returns, episodes.returns, "return"),
            (lengths, episodes.lengths, "length"),
        ):
            margin = 0.01 * (np.ptp(values) or abs(values[0]) or 1)
            span = (values.min() - margin, values.max() + margin)
            groups = [values[episodes.terminated], values[~episodes.terminated]]
            axes.hist(groups, BINS, range=span, stacked=True, label=end_labels, color=["C3", "C0"])
            axes.set(xlabel=label, ylabel="episodes")
        lengths.legend()
        shown = np.arange(0, len(episodes.returns), len(episodes.returns) // 5000 + 1)
        order.plot(shown, episodes.returns[shown], ".", markersize=3)
        order.set(xlabel="episode, in order", ylabel="return")
        for axes in (returns, order):
            axes.set_visible(profile["returns"] is not None)
        _draw_actions(actions, dataset[:]["action"].numpy(), profile["actions"])


def _draw_actions(axes: Any, actions: np.ndarray, columns: list[dict[str, Any]]) -> None:
    shares = []
    for values, column in zip(actions.T, columns, strict=True):
        low, high = column["limits"]
        scaled = ((values - low) / (high - low or 1)).clip(0, 1)
        shares.append(np.histogram(scaled, BINS // 2, (0, 1))[0] / len(values))
    image = axes.imshow(shares, aspect="auto", extent=(0, 1, len(shares) - 0.5, -0.5), vmin=0)
    axes.figure.colorbar(image, label="share of rows")
    axes.set_xticks([0, 1], ["low", "high"])
    axes.set_xlabel("action, between its limits")
    if len(columns) <= NAMED:
        names = [plain(column["name"])[:24] for column in columns]
        axes.set_yticks(range(len(names)), names, parse_math=False)
