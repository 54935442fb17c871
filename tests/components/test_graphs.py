"""Recording a graph on each version of PyTorch, against a stand-in for `torch.cuda`."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from tensordict import TensorDict
from torch.torch_version import TorchVersion

from offbeat.components.kernels.cuda_graphs import WARM_UP, CudaGraphFunction, Recorder


class FakeGraph:
    """As in PyTorch 2.11, a generator is in capture mode until some capture of it ends well."""

    def __init__(self):
        self.generators, self.replay = [], lambda: None

    def register_generator_state(self, generator):
        generator.registered = True
        self.generators.append(generator)

    def capture_begin(self):
        for generator in self.generators:
            generator.capturing = True

    def capture_end(self):
        for generator in self.generators:
            generator.capturing = False


@contextmanager
def fake_capture(graph, stream):
    graph.capture_begin()
    yield
    graph.capture_end()


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "graph", fake_capture)
    monkeypatch.setattr(Recorder, "aside", lambda _: nullcontext())
    return Recorder(torch.device("cuda"))


@pytest.mark.parametrize(
    ("version", "registered"), [("2.11.0+cu130", True), ("2.13.0", True), ("2.14.0+cu130", False)]
)
def test_a_generator_is_registered_only_where_pytorch_needs_it(
    recorder, monkeypatch, version, registered
):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    generator = SimpleNamespace(registered=False)
    with recorder.recording([generator]):
        assert generator.registered == registered


def test_a_failed_recording_leaves_no_generator_in_capture_mode(recorder, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.11.0"))
    generator = SimpleNamespace()
    with pytest.raises(RuntimeError, match="not permitted"), recorder.recording([generator]):
        raise RuntimeError("operation not permitted when stream is capturing")
    assert not generator.capturing


@pytest.mark.cuda
def test_a_gpu_draws_again_after_a_failed_recording(caplog):
    device, generator = torch.device("cuda"), torch.Generator("cuda")

    def draw_and_read(_):
        total = torch.rand((), device=device) + torch.rand((), device=device, generator=generator)
        return TensorDict(total=torch.tensor(total.item()))

    replayed = CudaGraphFunction(draw_and_read, device, [generator])
    totals = {replayed(TensorDict())["total"].item() for _ in range(WARM_UP + 3)}
    assert len(totals) == WARM_UP + 3
    assert "no CUDA graph" in caplog.text
