"""The scripts behind the published results."""

import json
import runpy

import pytest
import torch

from helpers import ROOT, TINY, offbeat, python

CORRELATION = ROOT / "benchmarks" / "critic_correlation.py"


def test_the_results_page_is_the_report_of_the_committed_runs(tmp_path):
    script = runpy.run_path(str(ROOT / "benchmarks" / "results_page.py"))
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    emptied, blocks = script["BLOCK"].subn(r"\1\4", page)
    assert blocks >= 3
    assert script["refilled"](emptied, tmp_path) == page
    assert all((ROOT / "docs" / "figures" / own.name).is_file() for own in tmp_path.glob("*.svg"))


@pytest.mark.parametrize("shared", [0.0, 0.3, 1.0])
def test_the_correlation_is_the_shared_part_of_the_variance_while_both_critics_move(shared):
    torch.manual_seed(0)
    common, own, drift = torch.randn(600, 1, 20), torch.randn(600, 3, 20), torch.randn(3, 20)
    moves = shared**0.5 * common + (1 - shared) ** 0.5 * own + drift
    active = torch.arange(600)[:, None] % 3 != torch.arange(3)
    found = runpy.run_path(str(CORRELATION))["mean_correlation"](moves * active[..., None], active)
    assert found == pytest.approx(shared, abs=0.03)


def test_a_pair_weighs_as_often_as_it_is_active_and_inseparable_pairs_are_told_apart():
    torch.manual_seed(0)
    moves = torch.randn(900, 3, 20).repeat_interleave(2, dim=1)  # three pairs of twins
    active = torch.arange(900)[:, None] % 3 != torch.arange(6) // 2
    correlation = runpy.run_path(str(CORRELATION))["mean_correlation"]
    assert correlation(moves, active) == pytest.approx(2 / 6, abs=0.01)
    assert correlation(moves, active, inseparable=True) == 1
    assert correlation(moves[:, ::2], active[:, ::2], inseparable=True) is None


@pytest.mark.slow
def test_measuring_the_correlation_leaves_the_run_as_it_was(tmp_path):
    offbeat("swdg", *TINY, f"run_dir={tmp_path / 'run'}")
    (tmp_path / "run" / "checkpoints" / ".checkpoint-begun").mkdir()
    (tmp_path / "run" / "checkpoints" / ".checkpoint-begun" / "part").touch()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    figures = json.loads(python(CORRELATION, "run", "--updates=20", cwd=tmp_path).stdout)
    assert figures["as_trained"] != figures["all_active"] > 0
    assert all(path.read_bytes() == content for path, content in before.items())
