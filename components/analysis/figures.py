"""Save a row of Matplotlib panels, with no screen and no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from offbeat.components.files import atomic


@contextmanager
def panels(path: Path, count: int, title: str | None = None) -> Iterator[Any]:
    """Yield `count` axes, and save them at `path`. The title may hold any text, `$` included."""
    figure = Figure(figsize=(4.4 * count, 3.8), layout="constrained")
    if title:
        figure.suptitle(title, fontsize="medium", parse_math=False, usetex=False)
    yield figure.subplots(1, count)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=110)
