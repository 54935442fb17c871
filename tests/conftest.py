import os
import shutil
import socket
from pathlib import Path

import pytest
import torch

from helpers import ROOT
from offbeat.components.compiling import inductor, products


@pytest.fixture(scope="session", autouse=True)
def offline(tmp_path_factory):
    """Send any stray request, a subprocess's too, to a loopback port that refuses it."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("D4RL_DATASET_DIR", str(tmp_path_factory.mktemp("d4rl")))
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("minari")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(autouse=True)
def seeded_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # `offbeat train` adds to it
    torch.manual_seed(0)


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Run each recorded graph as it is, which tests all but the compiler in a moment."""
    monkeypatch.setattr(inductor, "_compile", lambda graph, _: graph)
    monkeypatch.setattr(inductor, "_compiled", {})
    monkeypatch.setattr(products, "_onednn_is_faster_and_exact", lambda: False)


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("OFFBEAT_TEST_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "d4rl").is_dir():
        pytest.skip("needs samples of the real D4RL files: set OFFBEAT_TEST_DATA")
    return folder


@pytest.fixture
def checkout(tmp_path):
    """A copy of the working tree, without what a build or a run has left there."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")

    def ignore(folder, names):
        return ignored(folder, names) | ({"runs"} if Path(folder) == ROOT else set())

    return shutil.copytree(ROOT, tmp_path / "checkout", symlinks=True, ignore=ignore)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
