"""Write a report: one self-contained page, and the same tables as Markdown, CSV and LaTeX."""

import base64
import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import jinja2

from offbeat.components.analysis.markup import Table, markdown_text, plain
from offbeat.components.analysis.report.curves import CAPTION, draw_curves
from offbeat.components.analysis.report.groups import group_runs
from offbeat.components.analysis.report.records import RunRecord, load_records, save_records
from offbeat.components.analysis.report.tables import report_tables
from offbeat.components.errors import SettingError
from offbeat.components.files import write_atomic

PAGE, RECORDS = "report.html", "runs.json"
FOR_PAPERS = ("scores", "published", "across", "variants")
FIRST = 3  # tables that come before the curves


def write_report(records: Sequence[RunRecord], folder: Path) -> dict[str, Table]:
    """Write a report into `folder` (new, empty or an earlier report), and return its tables."""
    _require_empty_or_report(folder)
    groups, numbered = group_runs(records)
    tables = report_tables(groups, numbered)
    by_dataset = groupby(groups, key=lambda group: group.dataset)
    curves = {
        name: svg
        for name, dataset_groups in by_dataset
        if (svg := draw_curves(list(dataset_groups)))
    }
    content = {
        PAGE: _html(list(tables.values()), curves),
        "report.md": _markdown(list(tables.values()), list(curves)),
        "tables.tex": "% Needs \\usepackage{booktabs,graphicx}.\n"
        + "\n".join(tables[name].latex() for name in FOR_PAPERS if tables[name].rows),
        **{f"{name}.csv": table.csv() for name, table in tables.items()},
        **{f"curves-{number}.svg": svg for number, svg in enumerate(curves.values(), start=1)},
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_records(folder / RECORDS, (run for group in groups for run in group.runs))
    for stale in folder.glob("curves-*.svg"):
        if re.fullmatch(r"curves-\d+", stale.stem):
            stale.unlink()
    for name, text in content.items():
        write_atomic(folder / name, text)
    return tables


def _require_empty_or_report(folder: Path) -> None:
    if (folder / RECORDS).exists():
        load_records(folder / RECORDS)
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise SettingError(f"{folder} is in use, and is not a report. Choose a new folder.")


def _html(tables: list[Table], curves: dict[str, str]) -> str:
    source = (
        files("offbeat.components.analysis.report").joinpath("report.html.jinja").read_text("utf-8")
    )
    images = {plain(name): base64.b64encode(svg.encode()).decode() for name, svg in curves.items()}
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        before=tables[:FIRST], images=images, caption=CAPTION, after=tables[FIRST:]
    )


def _markdown(tables: list[Table], datasets: list[str]) -> str:
    parts = [
        f"## {table.title}\n\n{table.caption}\n\n{table.markdown()}" if table.rows else ""
        for table in tables
    ]
    figures = "".join(
        f"\n### {markdown_text(name)}\n\n![Curves](curves-{number}.svg)\n"
        for number, name in enumerate(datasets, start=1)
    )
    parts.insert(FIRST, figures and f"## Curves\n\n{CAPTION}\n{figures}")
    return "\n".join(filter(None, ["# Offbeat report\n", *parts]))
