"""The guide "Add an algorithm", followed in an empty folder."""

import csv
import re
import shlex
import sys
from pathlib import Path

import pytest

from helpers import ROOT, offbeat

GUIDE = (ROOT / "docs" / "add-an-algorithm.md").read_text()
ALGORITHM, *PROGRAMS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture(autouse=True)
def mine(monkeypatch, tmp_path):
    Path("mine.py").write_text(ALGORITHM)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


def test_its_algorithm_is_the_example_that_the_contract_tests_run():
    assert (ROOT / "examples" / "my_td3_bc.py").read_text() == ALGORITHM


@pytest.mark.slow
def test_its_commands_lead_to_a_report():
    for line in re.search(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines():
        offbeat(*shlex.split(line)[1:])
    rows = list(csv.DictReader(Path("report/scores.csv").read_text().splitlines()))
    assert [(row["Method"], row["Seeds"], row["Published"]) for row in rows] == [
        ("MyTD3BC, alpha=1000.0, train.updates=200", "2", ""),
        ("MyTD3BC, alpha=5.0, train.updates=200", "2", ""),
        ("MyTD3BC, train.updates=200", "1", ""),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "runs"), list(zip(PROGRAMS, [3, 1], strict=True)), ids=["train", "buffer"]
)
def test_its_programs_run(program, runs):
    exec(program, {"__name__": "__main__"})
    assert len(list(Path("runs").rglob("result.json"))) == runs
