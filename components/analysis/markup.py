"""A table as plain text, Markdown, CSV or LaTeX. Text stays text in each."""

import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass

Cell = str | int | float | None

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end, these are its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Cell]]

    @property
    def is_numeric(self) -> list[bool]:
        places = range(len(self.columns))
        return [not any(isinstance(row[place], str) for row in self.rows) for place in places]

    def shown(self) -> list[list[str]]:
        """A row of small numbers gets enough decimals for two figures of its largest."""
        return [[_shown(cell, _decimals(row)) for cell in row] for row in self.rows]

    def text(self) -> str:
        rows = [self.columns, *self.shown()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [
            f"{'<>'[own]}{width}" for own, width in zip(self.is_numeric, widths, strict=True)
        ]
        return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in rows)

    def markdown(self) -> str:
        rule = ["---:" if numeric else "---" for numeric in self.is_numeric]
        rows = [self.columns, rule, *([markdown_text(own) for own in row] for row in self.shown())]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows([self.columns, *(map(_no_formula, row) for row in self.rows)])
        return file.getvalue()

    def latex(self) -> str:
        """It needs the packages booktabs and tabularx."""
        kinds = ("r" if own else r">{\raggedright\arraybackslash}X" for own in self.is_numeric)
        head, *body = (
            " & ".join(map(_latex_cell, row)) + r" \\" for row in [self.columns, *self.shown()]
        )
        lines = [
            r"\begin{table*}",
            rf"\caption{{{latex_text(f'{self.title}. {self.caption}')}}}",
            r"\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\begin{{tabularx}}{{\linewidth}}{{{''.join(kinds)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabularx}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"


def plain(text: str) -> str:
    """One line, with no control characters or undecodable bytes."""
    return "".join(" " if unicodedata.category(sign)[0] == "C" else sign for sign in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", plain(text))


def latex_text(text: str) -> str:
    """pdfLaTeX stops at a character that it has no font for, so those become their numbers."""
    escaped = (
        LATEX.get(sign, sign) if _in_every_latex(sign) else f"(U+{ord(sign):04X})"
        for sign in plain(text)
    )
    return re.sub("-(?=-)", "-{}", "".join(escaped))


def _in_every_latex(sign: str) -> bool:
    return sign <= "\xff" and sign not in "«»ÐðÞþ"


def _latex_cell(text: str) -> str:
    return f"$-${text[1:]}" if re.fullmatch(r"-[\d,.]+", text) else latex_text(text)


def _no_formula(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * plain(cell).lstrip().startswith(tuple("=+-@")) + plain(cell)


def _decimals(row: list[Cell]) -> int:
    sizes = [abs(cell) for cell in row if isinstance(cell, float) and math.isfinite(cell)]
    return max(1, 1 - math.floor(math.log10(max(sizes, default=0) or 10)))


def _shown(cell: Cell, decimals: int) -> str:
    if isinstance(cell, float):
        return f"{cell:z.{decimals}f}"
    return f"{cell:,}" if isinstance(cell, int) else plain(cell or "")
