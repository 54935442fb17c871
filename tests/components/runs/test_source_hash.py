import importlib
import sys
from pathlib import Path

import pytest

from offbeat.components.runs.source_hash import source_sha256

HELPERS = "def squash(x):\n    return x / 2\n"
LATE = "def stretch(*x):\n    return x * 3\n"
SOURCE = """
from dataclasses import dataclass, field

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

import my_helpers
from offbeat import Algorithm

WIDTH, UNUSED = 8, 1
make = partial(dict, activation=torch.nn.ReLU)
WEIGHTS, SCALE, SQUASH = torch.tensor([1.5]), np.float32(0.25), torch.tanh
LEAKY, OPTIONS = torch.nn.LeakyReLU(0.1), SimpleNamespace(depth=3)
losses = []


class Loss:
    def forward(self, x):
        from my_late import stretch

        losses.append(stretch(make(), WEIGHTS.add(1), SCALE, SQUASH, LEAKY, OPTIONS))
        return my_helpers.squash(x) + 1  # a comment


@dataclass
class Mine(Algorithm):
    'A docstring.'

    alpha: float = 2.5
    hidden: list[int] = field(default_factory=lambda: [64])

    def build(self, run):
        'Another.'
        return Loss(), [WIDTH for _ in range(self.alpha)]

alpha = 3
"""


@pytest.fixture
def hashed(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def hash_with(old="", new=""):
        for name, text in (("my_helpers", HELPERS), ("my_late", LATE), ("my_method", SOURCE)):
            Path(f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        try:
            return source_sha256(importlib.import_module("my_method").Mine)
        finally:
            del sys.modules["my_helpers"], sys.modules["my_late"], sys.modules["my_method"]

    return hash_with


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("x / 2", "x / 20"), ("+ 1", "+ 10"), ("= 8,", "= 80,"), ("2.5", "2.55")],
        *[("[64]", "[640]"), ("nn.ReLU", "nn.Softplus"), ("[1.5]", "[-1.5]"), ("0.25", "0.5")],
        *[("torch.tanh", "torch.exp"), ("(0.1)", "(0.95)"), ("depth=3", "depth=30")],
        ("x * 3", "x * 30"),
    ],
)
def test_it_follows_the_code_that_the_class_uses(hashed, old, new):
    assert hashed() != hashed(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# more words"),
        ("docstring", "longer docstring"),
        ("Another", "Yet another"),
        ("8, 1", "8, 100"),
        ("alpha = 3", "alpha = 4\nclass Other: pass"),
        ("(x) + 1", "( x )+1"),
        ("losses = []", "losses = [0.3, 0.2]"),
    ],
)
def test_the_rest_of_a_file_does_not_count(hashed, old, new):
    assert hashed() == hashed(old, new)
