"""Refill the tables and figures of docs/results.md from the runs kept in benchmarks/results.

A block opens with <!-- FILE.json PART --> and closes with <!-- end -->. PART is `curves`, or one
of the tables of `offbeat report`. To add runs to a file:

offbeat report benchmarks/results/FILE.json NEW_RUNS
cp report/runs.json benchmarks/results/FILE.json
"""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from offbeat.components.analysis.report.records import load_records
from offbeat.components.analysis.report.writer import write_report

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- (\S+)\.json (\w+) -->).*?(<!-- end -->)", re.DOTALL)


def refilled(page: str, figures: Path) -> str:
    """The page with each block made anew. Its curves are written into `figures`."""
    contents = {name: _parts(name, figures) for name in {own[2] for own in BLOCK.finditer(page)}}
    return BLOCK.sub(lambda own: f"{own[1]}\n\n{contents[own[2]][own[3]]}\n{own[4]}", page)


def _parts(name: str, figures: Path) -> dict[str, str]:
    with TemporaryDirectory() as folder:
        tables = write_report(load_records(RESULTS / f"{name}.json"), Path(folder))
        datasets = dict.fromkeys(str(row[0]) for row in tables["scores"].rows)
        links = []
        for number, dataset in enumerate(datasets, start=1):
            file = f"{name}-{'-'.join(re.findall(r'[A-Za-z0-9]+', dataset))}.svg"
            shutil.copy(Path(folder, f"curves-{number}.svg"), figures / file)
            links.append(f"![{dataset}](figures/{file})\n")
    return {part: table.markdown() for part, table in tables.items()} | {"curves": "\n".join(links)}


if __name__ == "__main__":
    path = DOCS / "results.md"
    path.write_text(refilled(path.read_text("utf-8"), DOCS / "figures"), "utf-8")
