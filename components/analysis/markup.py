"""Render a table as plain text, Markdown, CSV or LaTeX, escaping its text for each."""

import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass

Cell = str | int | float | None

WRAPPED = 100  # LaTeX wraps a column that has a cell of more characters than this
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # or LaTeX reads them as options of a preceding \\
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
        indices = range(len(self.columns))
        return [not any(isinstance(row[index], str) for row in self.rows) for index in indices]

    def shown(self) -> list[list[str]]:
        """Format the cells, with enough decimals for two figures of each row's largest float."""
        return [[_format_cell(cell, _decimals(row)) for cell in row] for row in self.rows]

    def text(self) -> str:
        rows = [self.columns, *self.shown()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [
            f"{'>' if numeric else '<'}{width}"
            for numeric, width in zip(self.is_numeric, widths, strict=True)
        ]
        return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in rows)

    def markdown(self) -> str:
        rule = ["---:" if numeric else "---" for numeric in self.is_numeric]
        rows = [
            self.columns,
            rule,
            *([markdown_text(cell) for cell in row] for row in self.shown()),
        ]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows(
            [self.columns, *(map(_escape_formula, row) for row in self.rows)]
        )
        return file.getvalue()

    def latex(self) -> str:
        """Render a LaTeX table that shrinks to fit the page. It needs booktabs and graphicx."""
        columns, rows, notes = self.columns, self.shown(), []
        body = [list(map(_latex_cell, row)) for row in rows]
        if self.ends_in_notes:
            columns, notes = columns[:-1], list(dict.fromkeys(row[-1] for row in body if row[-1]))
            for row in body:
                if note := row.pop():
                    row[1] += rf"\textsuperscript{{({notes.index(note) + 1})}}"
        alignments = "".join(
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
            rf"\begin{{tabular}}{{{alignments}}}",
            *(r"\toprule", head, r"\midrule", *lines, r"\bottomrule"),
            r"\end{tabular}}",
            r"\par\smallskip\raggedright\footnotesize",
            *(
                rf"\textsuperscript{{({number})}} {note}\par"
                for number, note in enumerate(notes, 1)
            ),
            r"\end{table*}",
        ]
        return "\n".join(parts) + "\n"


def plain(text: str) -> str:
    """Replace control characters and undecodable bytes with spaces, leaving one line."""
    return "".join(" " if unicodedata.category(char)[0] == "C" else char for char in text)


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it literally."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", plain(text))


def latex_text(text: str) -> str:
    """Escape text for LaTeX. A character that pdfLaTeX may have no font for becomes (U+XXXX)."""
    escaped = (
        LATEX.get(char, char) if _is_latex_safe(char) else f"(U+{ord(char):04X})"
        for char in plain(text)
    )
    return re.sub("-(?=-)", "-{}", "".join(escaped))


def _is_latex_safe(char: str) -> bool:
    return char <= "\xff" and char not in "«»ÐðÞþ"


def _latex_cell(text: str) -> str:
    return f"$-${text[1:]}" if re.fullmatch(r"-[\d,.]+", text) else latex_text(text)


def _escape_formula(cell: Cell) -> Cell:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = plain(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _decimals(row: list[Cell]) -> int:
    sizes = [abs(cell) for cell in row if isinstance(cell, float) and math.isfinite(cell)]
    return max(1, 1 - math.floor(math.log10(max(sizes, default=0) or 10)))


def _format_cell(cell: Cell, decimals: int) -> str:
    if isinstance(cell, float):
        return f"{cell:z.{decimals}f}"
    return f"{cell:,}" if isinstance(cell, int) else plain(cell or "")
