"""Find the row that names a table's columns, below any title."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offbeat.components.data.readers.layout import MAX_COLUMNS, Layout, Roles, in_use
from offbeat.components.errors import DataError

HEAD_ROWS = 100  # the header lies within these


@dataclass(frozen=True)
class Header:
    names: list[str]
    row: int  # from 1, as in a spreadsheet
    separator: str = ""
    lines: int = 0  # lines of text up to the header's end; a quoted cell may span several

    def fit(self, layout: Layout) -> tuple[int, int, int]:
        """Rank a row as the header: by the roles that it names, then by its words and its width."""
        return layout.found_in(self.names), _words_in(self.names), len(self.names)

    def resolve(self, layout: Layout) -> tuple[Roles, dict[str, int]]:
        """Return the columns of each role, and the places of all columns, those in use first."""
        try:
            roles = layout.resolve(self.names)
        except DataError:
            if 2 * _words_in(self.names) < len(list(filter(None, self.names))):
                raise DataError(
                    f"it has no header: row {self.row} holds values, such as "
                    f"{', '.join(self.names[:3])}. Add a first row that names the columns."
                ) from None
            raise
        places = {name: place for place, name in enumerate(self.names)}
        names = [*in_use(roles), *roles["ignored"][:MAX_COLUMNS]]
        return roles, {name: places[name] for name in names}


def best_header(candidates: Iterable[Header], layout: Layout) -> Header:
    if (header := max(candidates, key=lambda row: row.fit(layout), default=None)) is None:
        raise DataError("it has no header row.")
    return header


def _words_in(cells: Sequence[str]) -> int:
    """Count the cells with a letter, other than the e of 1e-3 and the T of an ISO time."""
    return sum(bool(re.search(r"(?<![\d.])[^\W\d]", cell)) for cell in cells)
