import os

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torchrl.modules import IndependentNormal

from helpers import random_batch
from offbeat.components import (
    Batches,
    Hardware,
    LayerNormEnsemble,
    Phase,
    PhasedStepper,
    ReluEnsemble,
)
from offbeat.components.compiling import inductor, recording
from offbeat.components.compiling.products import fast_products
from offbeat.components.kernels.cuda_graphs import WARM_UP
from offbeat.components.modules import fast_ensemble
from offbeat.components.training import hardware, optimizer
from small_agent import make_stepper


def history(updates=6, device="cpu", **options):
    torch.manual_seed(0)
    stepper, batches = (
        make_stepper(device=device, **options),
        Batches(random_batch(99), 32, device=device),
    )
    metrics = [stepper.update(batches.sample()) for _ in range(updates)]
    assert stepper.traced.obstacle is None
    assert sum(map(len, stepper.traced.state_dict()["variants"].values())) == bool(stepper.compile)
    return metrics


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_fast_path_follows_the_plain_one_without_recompiling(device):
    if not Hardware.choose(device).compile:
        pytest.skip("needs a C++ compiler")
    compiled = history(device=device, compile=True)
    assert_close(compiled, history(device=device, kind=ReluEnsemble), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("eta", [0.0, 2.0])
def test_compiled_bfloat16_follows_float32(device, eta):
    lower = history(3, device, eta=eta, hidden_dtype=torch.bfloat16, compile=True)
    assert_close(lower, history(3, device, eta=eta), rtol=0.05, atol=0.05)


@pytest.mark.slow
def test_the_compiled_paths_for_many_critics_follow_the_plain_one(monkeypatch):
    monkeypatch.setattr(fast_ensemble, "FEW_MEMBERS", 0)
    monkeypatch.setattr(optimizer, "MASKED_CRITICS", 0)
    compiled = history(shape=(7, 4, 2), compile=True)
    assert_close(compiled, history(shape=(7, 4, 2), kind=ReluEnsemble), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_an_update_that_cannot_be_traced_still_has_its_loss_compiled(monkeypatch, caplog):
    monkeypatch.setattr(recording, "MAX_OPERATIONS", 10)
    torch.compiler.reset()
    counters.clear()

    def metrics(**options):
        torch.manual_seed(0)
        stepper = make_stepper(kind=LayerNormEnsemble, eta=0.0, **options)
        return [stepper.update(random_batch()) for _ in range(4)]

    assert_close(metrics(compile=True), metrics(), rtol=1e-3, atol=1e-3)
    assert "over 10 operations" in caplog.text
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.slow
def test_a_loss_that_no_compiler_takes_runs_plainly(caplog):
    def metrics(compile):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

        def penalty(batch):
            inputs = batch["observation"].requires_grad_()
            total = network(inputs).sum()
            sign = 1 if total > 0 else -1
            return sign * torch.autograd.grad(total, inputs, create_graph=True)[0].square().mean()

        phase = Phase(penalty, [torch.optim.Adam(network.parameters())])
        stepper = PhasedStepper(network, [phase], compile=compile)
        return [stepper.update(random_batch()) for _ in range(4)]

    assert_close(metrics(True), metrics(False))
    assert "from now on is not compiled" in caplog.text


@pytest.mark.usefixtures("uncompiled_graphs")
@pytest.mark.parametrize(
    ("options", "few"),
    [({}, 0), ({}, 10), ({"eta": 0.0}, 0)]
    + [({"kind": LayerNormEnsemble, "eta": eta}, 10) for eta in (0.0, 2.0)],
)
def test_the_update_is_one_graph_for_every_position_of_the_window(options, few, monkeypatch):
    monkeypatch.setattr(fast_ensemble, "FEW_MEMBERS", few)
    monkeypatch.setattr(optimizer, "MASKED_CRITICS", few)
    options = {"updates": 9, "shape": (7, 4, 2)} | options
    plain = history(**{"kind": ReluEnsemble} | options)
    assert_close(history(compile=True, **options), plain, rtol=1e-3, atol=1e-3)


def test_float32_products_keep_every_bit_whichever_library_computes_them():
    left, right = torch.randn(2, 3, 200, 200)
    with fast_products():
        found = left @ right
    assert_close(found, (left.double() @ right.double()).float(), rtol=1e-5, atol=1e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_an_update_never_reads_a_value_on_the_host(monkeypatch):
    """Tensors on the meta device have no values, and do not mix with the CPU's."""
    monkeypatch.setattr(
        torch.Tensor, "is_set_to", lambda *_: False
    )  # SoftUpdate's constructor asks
    stepper = make_stepper(device="meta")
    # Until it is compiled, TanhNormal reads its own bounds.
    stepper.loss.actor_network[-1].distribution_class = IndependentNormal
    metrics = stepper.update(random_batch().to("meta"))
    assert {value.device.type for value in metrics.values()} == {"meta"}


@pytest.mark.cuda
def test_a_cuda_update_does_not_wait_for_the_device():
    stepper = make_stepper(device="cuda", compile=True)
    batches = Batches(random_batch(99), 32, device="cuda")
    for _ in range(WARM_UP):
        stepper.update(batches.sample())
    torch.cuda.set_sync_debug_mode("error")
    try:
        metrics = stepper.update(batches.sample())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.is_cuda and value.isfinite() for value in metrics.values())


@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16"), ({"avx512_f": True}, "fp32")],
)
def test_auto_takes_bfloat16_only_where_it_is_in_hardware(monkeypatch, features, precision):
    monkeypatch.setattr(hardware.torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(hardware.torch.backends.mkldnn, "is_available", lambda: True)
    assert Hardware.choose("cpu", compile=False).precision == precision


def test_a_group_can_be_exempt_from_clipping():
    clipped, exempt = (torch.zeros(1, requires_grad=True) for _ in range(2))
    optimizer = torch.optim.SGD([{"params": [clipped]}, {"params": [exempt], "clip": False}], lr=1)
    (5 * (clipped + exempt)).backward()
    Phase(None, [optimizer], max_grad_norm=1).step_optimizers()
    assert (clipped.item(), exempt.item()) == pytest.approx((-1, -5))


@pytest.mark.parametrize("case", ["default", "chosen", "no home"])
def test_compiled_code_outlives_the_temporary_folder(case, monkeypatch, tmp_path):
    monkeypatch.setattr(inductor.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    before = "elsewhere" if case == "chosen" else inductor.default_cache_dir()
    monkeypatch.setenv(inductor.CACHE_VARIABLE, before)
    if case == "no home":
        (tmp_path / "offbeat").touch()
    inductor.keep_compiled_code()
    after = os.environ[inductor.CACHE_VARIABLE]
    assert after.startswith(str(tmp_path / "offbeat")) if case == "default" else after == before
