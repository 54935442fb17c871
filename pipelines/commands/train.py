"""Train your own algorithm: offbeat train FILE.py:CLASS --config-name PRESET [key=value ...]"""

import sys

from offbeat.pipelines.commands.console import console, slow_imports
from offbeat.pipelines.launch.launcher import command_line, import_algorithm


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        asks_for_help = sys.argv[1:2] in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if asks_for_help else sys.stderr)
        sys.exit(0 if asks_for_help else 2)
    with console(), slow_imports():
        algorithm = import_algorithm(sys.argv.pop(1))
    command_line(algorithm)
