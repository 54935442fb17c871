"""A table as plain text, Markdown, CSV or LaTeX. Text stays text in each."""

import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass

Cell = str | int | float | None

WRAPPED = 100  # characters in a column that LaTeX breaks into lines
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
    ends_in_notes: bool = False  # LaTeX then sets the last column below the table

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
        """It needs the packages booktabs and graphicx, and shrinks if the page is too narrow."""
        columns, rows, notes = self.columns, self.shown(), []
        body = [list(map(_latex_cell, row)) for row in rows]
        if self.ends_in_notes:
            columns, notes = columns[:-1], list(dict.fromkeys(row[-1] for row in body if row[-1]))
            for row in body:
                if note := row.pop():
                    row[1] += rf"\textsuperscript{{({notes.index(note) + 1})}}"
        kinds = "".join(
            "r"
            if numeric
            else r"p{0.7\linewidth}"
            if max(map(len, cells), default=0) > WRAPPED
            else "l"
            for _, numeric, *cells in zip(columns, self.is_numeric, *rows, strict=False)
        )
        head, *lines = (" & ".join(row) + r" \\" for row in [map(latex_text, columns), *body])
        parts = [
            r"\begin{table*}",
            rf"\caption{{{latex_text(f'{self.title}. {self.caption}')}}}",
            r"\medskip\centering\small",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{kinds}}}",
            *(r"\toprule", head, r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}}",
            r"\par\smallskip\raggedright\footnotesize",
            *(rf"\textsuperscript{{({place})}} {note}\par" for place, note in enumerate(notes, 1)),
            r"\end{table*}",
        ]
        return "\n".join(parts) + "\n"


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
