import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torchrl.modules import IndependentNormal

from helpers import random_batch
from offbeat.components import Batches, Hardware, Phase, ReluEnsemble
from offbeat.components.kernels import critic_groups
from offbeat.components.training import hardware
from small_agent import make_stepper


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def history(updates=6, device="cpu", **options):
    torch.manual_seed(0)
    stepper, batches = (
        make_stepper(device=device, **options),
        Batches(random_batch(99), 32, device=device),
    )
    return [stepper.update(batches.sample()) for _ in range(updates)]


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_fast_path_follows_the_plain_one_without_recompiling(device):
    if not Hardware.choose(device).compile:
        pytest.skip("needs a C++ compiler")
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled = history(device=device, compile=True)
    assert_close(compiled, history(device=device, kind=ReluEnsemble), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("eta", [0.0, 2.0])
def test_compiled_bfloat16_follows_float32(device, eta):
    lower = history(3, device, eta=eta, hidden_dtype=torch.bfloat16, compile=True)
    assert_close(lower, history(3, device, eta=eta), rtol=0.05, atol=0.05)


@pytest.mark.slow
def test_compiled_groups_follow_the_plain_path(monkeypatch):
    monkeypatch.setattr(critic_groups, "group_size", lambda *_: 3)
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled = history(compile=True)
    assert_close(compiled, history(kind=ReluEnsemble), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "group"), [({"hidden_dtype": torch.bfloat16}, 3), ({"eta": 0.0}, None)]
)
def test_the_loss_is_one_graph_for_every_position_of_the_window(options, group, monkeypatch):
    monkeypatch.setattr(critic_groups, "group_size", lambda *_: group)
    stepper, counter = make_stepper((7, 4, 3), **options), CompileCounterWithBackend("aot_eager")
    stepper.loss.compile(backend=counter, fullgraph=True)
    for _ in range(8):
        stepper.update(random_batch())
    assert counter.frame_count == 1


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
