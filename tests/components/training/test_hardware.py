"""Choosing a device, with a stand-in for the GPU."""

import pytest
import torch

from offbeat.components import Hardware, OffbeatError

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpu(monkeypatch):
    """One GPU. Its kernels raise the errors in the returned list, or else run on the CPU."""
    errors, ones = [], torch.ones

    def ones_on_the_gpu(*size, device):
        if errors:
            raise errors[0]
        return ones(*size)

    monkeypatch.setattr(torch, "ones", ones_on_the_gpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with torch.backends.cudnn.flags(allow_tf32=True):
        yield errors


@pytest.mark.filterwarnings("error")
def test_auto_takes_a_gpu_that_works_and_keeps_cudnn_in_float32(gpu):
    assert Hardware.choose("auto", "fp32", compile=False).device.type == "cuda"
    assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.rnn.fp32_precision != "tf32"


def test_auto_passes_over_a_gpu_that_pytorch_has_no_code_for(gpu, caplog):
    gpu.append(RuntimeError(f"{NO_KERNEL}\nFor debugging consider CUDA_LAUNCH_BLOCKING=1"))
    assert Hardware.choose("auto", "fp32", compile=False).device.type == "cpu"
    assert "Running on the CPU" in caplog.text
    assert f"({NO_KERNEL})" in caplog.text


def test_naming_such_a_gpu_is_refused_in_one_message(gpu, caplog):
    gpu.append(RuntimeError(NO_KERNEL))
    with pytest.raises(OffbeatError, match=r"device=cuda, but .*no kernel image.*device=cpu"):
        Hardware.choose("cuda", "fp32")
    assert not caplog.text


def test_apples_gpu_is_refused_with_the_reason_and_the_fix():
    with pytest.raises(OffbeatError, match=r"no float64\. Set device=cpu"):
        Hardware.choose("mps")
