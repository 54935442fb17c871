"""Turn runs into one HTML page, and tables in Markdown, CSV and LaTeX."""

import argparse
from pathlib import Path

from offbeat.components.analysis.report.writer import PAGE, RECORDS, write_report
from offbeat.components.errors import DataError
from offbeat.pipelines.commands.console import console, slow_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        help=f"runs' folders, folders of them, or a report's {RECORDS}",
    )
    parser.add_argument("--output", type=Path, default=Path("report"), help="a folder")
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() in (".html", ".htm"):
        parser.error(f"--output names a folder, which gets {PAGE} and the tables")

    with console():
        with slow_imports():
            from offbeat.components.runs.reporting import read_runs
            from offbeat.pipelines.launch.older_runs import identity_of_older_run

        records = read_runs(arguments.runs, identity_of_older_run)
        folder = arguments.output.expanduser()
        if not records:
            raise DataError("None of these runs has begun to train an agent.")
        tables = write_report(records, folder)
        print("\n".join(tables[name].text() for name in ("scores", "across") if tables[name].rows))
        if (published := tables["published"]).rows:
            print(f"{published.text()}{published.caption}\n")
        print(f"The page is {folder / PAGE}, with the tables beside it.")


if __name__ == "__main__":
    main()
