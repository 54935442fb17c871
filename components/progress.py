"""The progress bar of long work."""

import sys

from tqdm.auto import tqdm


def progress_bar(
    title: str, unit: str, total: int | None, *, done: int = 0, show: bool = True
) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 20  # seconds; spare a log file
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
