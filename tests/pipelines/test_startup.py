"""What a command does before it needs PyTorch."""

import gc
import sys
from contextlib import nullcontext

import pytest

from helpers import ROOT, offbeat, python
from offbeat.pipelines import SWDG, cli
from offbeat.pipelines.commands.console import slow_imports
from offbeat.pipelines.launch import presets

WITHOUT_PYTORCH = """
import runpy, sys
sys.modules["torch"] = None  # importing it then raises an error
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_without_pytorch(script, *arguments, cwd):
    script = ROOT / "pipelines" / script
    return python("-c", WITHOUT_PYTORCH, script, *arguments, cwd=cwd, check=False)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_needs_no_pytorch(command, tmp_path):
    done = run_without_pytorch("cli.py", command, "--help", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("method", cli.ALGORITHMS)
@pytest.mark.parametrize(
    ("override", "message"),
    [("critcs.count=3", "Key 'critcs' not in"), ("gamma=2", "gamma must be at least 0")],
)
def test_a_wrong_setting_is_refused_without_pytorch(method, override, message, tmp_path):
    done = run_without_pytorch(f"{method}.py", "-cn", "hopper_medium", override, cwd=tmp_path)
    assert message in done.stderr


def test_recording_needs_no_pytorch(tmp_path):
    options = ("--policy=random", "--steps=10", "--output=new.hdf5")
    done = run_without_pytorch("cli.py", "record", "hopper-medium-v2", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_sharing_hydras_store_changes_neither_help_nor_settings(monkeypatch, capsys):
    def outcomes():
        with pytest.raises(SystemExit):
            offbeat("swdg", "--help")
        changed = SWDG.preset("hopper_medium", "recipe=fast", "critics.hidden=[8]")
        return capsys.readouterr().out, changed, SWDG.preset("hopper_medium")

    shared = outcomes()
    monkeypatch.setattr(presets, "shared_store", nullcontext)
    assert outcomes() == shared


def test_garbage_is_collected_again_after_a_failed_import(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    with pytest.raises(ImportError), slow_imports():
        raise ImportError
    gc.unfreeze()
    assert gc.isenabled()
