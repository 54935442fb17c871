"""The progress bar for long-running work."""

import sys

from tqdm.auto import tqdm


def progress_bar(
    title: str, unit: str, total: int | None, *, done: int = 0, show: bool = True
) -> tqdm:
    """Return a tqdm bar, which refreshes rarely if stderr is not a terminal."""
    interval = 0.2 if sys.stderr.isatty() else 20  # seconds; keeps a log file short
    return tqdm(
        desc=title,
        unit=unit,
        total=total,
        initial=done,
        mininterval=interval,
        maxinterval=2 * interval + 10,
        miniters=1,
        disable=not show,
    )
