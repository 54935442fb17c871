import copy

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torchrl.objectives import SoftUpdate

import plain_neubay as plain
from helpers import random_batch
from offbeat import components as parts
from offbeat.pipelines import NEUBAY

MEMORIES = {"lstm": parts.LSTMMemory, "lru": parts.LRUMemory, "none": lambda width: None}


def make_episodes():
    """Three of four steps, of which only the first terminates."""
    batch = random_batch(12)
    batch["next", "done"] = torch.arange(12)[:, None] % 4 == 3
    batch["next", "terminated"] = torch.arange(12)[:, None] == 3
    batch["next", "previous_reward"] = batch["next", "reward"] + 1
    batch["real"] = torch.arange(12)[:, None] % 4 == 0
    inside = ~batch["next", "done"][:, 0]
    batch["next", "observation"][inside] = batch["observation"].roll(-1, 0)[inside]
    return batch


def doubled(batch):
    return batch.apply(lambda x: x.double() if x.is_floating_point() else x)


def sample(logged, tapes, rows=33):
    """A batch in float64, and the (episode, time) of each of its valid rows."""
    buffer = parts.TapeBuffer(99, 4, 2, batch_size=rows, tapes=tapes)
    buffer.extend(logged)
    batch, episodes, steps = buffer.sample(), doubled(logged).split(4), {}
    for row in batch["valid"][:, 0].nonzero()[:, 0].tolist():
        origin = int((logged["observation"][:, 0] == batch["observation"][row, 0]).nonzero())
        steps[row] = (episodes[origin // 4], origin % 4)
    assert batch["next", "terminated"].any()
    return doubled(batch), steps


def shaken(network):
    """In float64, and far enough from its start that every term counts."""
    with torch.no_grad():
        for weight in network.double().parameters():
            weight += 0.2 * torch.randn_like(weight)
    return network


def make_loss(memory, sees_reward=True):
    encoders = [
        parts.HistoryEncoder(4, 2, MEMORIES[memory](4), sees_reward=sees_reward) for _ in "ac"
    ]
    actor = shaken(parts.RecurrentActor(encoders[0], [5]))
    critic = shaken(parts.RecurrentCritic(encoders[1], count=4, hidden=[5, 3]))
    target = copy.deepcopy(critic)
    loss = parts.NEUBAYLoss(actor, critic, real_weight=0.8, gamma=0.9, alpha=0.3)
    SoftUpdate(loss, tau=0.5)
    return loss, actor, shaken(critic), target


@pytest.mark.parametrize(
    ("memory", "sees_reward"), [("lstm", True), ("lru", True), ("none", True), ("lstm", False)]
)
def test_the_losses_and_their_gradients_against_the_equations(memory, sees_reward):
    tape, steps = sample(make_episodes(), tapes=memory != "none")
    loss, actor, critic, target = make_loss(memory, sees_reward)
    before = tape.clone()
    torch.manual_seed(5)
    outputs = loss(tape)
    assert_close(tape.to_dict(), before.to_dict())

    torch.manual_seed(5)
    first = torch.randn(33, 2, dtype=torch.float64)
    heads = torch.rand(4).topk(2).indices
    noises = (first, torch.randn_like(first))
    expected = plain.losses(
        actor, critic, target, loss.log_alpha, steps, heads, noises, weight=0.8, gamma=0.9
    )
    owners = {
        "loss_qvalue": list(critic.parameters()),
        "loss_actor": list(actor.parameters()),
        "loss_alpha": [loss.log_alpha],
    }
    everything = [weight for own in owners.values() for weight in own]
    for (name, own), theirs in zip(owners.items(), expected, strict=True):
        assert_close(outputs[name], theirs)
        found = torch.autograd.grad(outputs[name], everything, retain_graph=True, allow_unused=True)
        reached = [gradient for gradient in found if gradient is not None]
        assert_close(reached, list(torch.autograd.grad(theirs, own, retain_graph=True)))


def test_truncation_bootstraps_where_termination_does_not():
    critic = parts.RecurrentCritic(parts.HistoryEncoder(4, 2, parts.LSTMMemory(4)), 2, [3])
    critic.head.weights[-1].data.zero_()
    critic.head.biases[-1].data.fill_(10)  # Q = 10 everywhere
    actor = parts.RecurrentActor(parts.HistoryEncoder(4, 2, parts.LSTMMemory(4)), [3])
    loss = parts.NEUBAYLoss(actor, critic, real_weight=1, gamma=0.5, alpha=1e-30)
    SoftUpdate(loss, tau=0.5)
    steps = random_batch(2).set(("next", "reward"), torch.ones(2, 1))  # terminated, then truncated
    for step, y in zip(steps.split(1), (1, 1 + 0.5 * 10), strict=True):
        buffer = parts.TapeBuffer(9, 4, 2, batch_size=2)
        buffer.extend(step)
        outputs = loss(buffer.sample())
        assert outputs["loss_qvalue"].item() == pytest.approx(10 - y - 0.5)
        assert (outputs["q_real"], outputs["q_imagined"]) == (10, 0)


def test_keys_can_be_renamed():
    tape, _ = sample(make_episodes(), tapes=True)
    loss, *_ = make_loss("lstm")
    torch.manual_seed(5)
    expected = loss(tape)
    loss.set_keys(reward="gain", real="logged")
    tape.rename_key_(("next", "reward"), ("next", "gain")).rename_key_("real", "logged")
    torch.manual_seed(5)
    assert_close(loss(tape).to_dict(), expected.to_dict())


@pytest.mark.parametrize("memory", MEMORIES)
def test_the_dqn_loss_against_the_equations(memory):
    logged = make_episodes().set("action", one_hot(torch.randint(2, (12,))).float())
    tape, steps = sample(logged, tapes=memory != "none")
    network = shaken(parts.RecurrentQNetwork(parts.HistoryEncoder(4, 2, MEMORIES[memory](4)), [5]))
    target, loss = copy.deepcopy(network), parts.RecurrentDQNLoss(network, gamma=0.9)
    SoftUpdate(loss, tau=0.5)
    shaken(shaken(network))
    ours, theirs = loss(tape)["loss_qvalue"], plain.dqn_loss(network, target, steps, 0.9)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(x, list(network.parameters())) for x in (ours, theirs)))


def small_stepper(memory, precision="fp32", compile=False, device="cpu"):
    overrides = [f"memory={memory}", "encoder.width=16", "actor.hidden=[16]", "critics.hidden=[16]"]
    settings = NEUBAY.preset("quickstart", *overrides)
    torch.manual_seed(0)
    buffer = parts.TapeBuffer(999, 4, 2, batch_size=64, tapes=memory != "none")
    buffer.extend(random_batch(99).set("real", torch.rand(99, 1) < 0.5))
    hardware = parts.Hardware.choose(device, precision, compile)
    return settings.make_learner(4, 2, hardware)[1], buffer


def history(*arguments, device="cpu", **options):
    stepper, buffer = small_stepper(*arguments, device=device, **options)
    return [stepper.update(buffer.sample().to(device)) for _ in range(4)]


def test_the_actor_learns_against_the_critic_of_this_update():
    (stepper, buffer), (twin, _) = small_stepper("lstm"), small_stepper("lstm")
    tape = buffer.sample()
    torch.manual_seed(1)
    metrics = stepper.update(tape)
    torch.manual_seed(1)
    twin.loss.qvalue_loss(tape)  # draws the same noise
    twin.loss.qvalue_network.load_state_dict(stepper.loss.qvalue_network.state_dict())
    assert twin.loss.actor_loss(tape)["loss_actor"] == metrics["loss_actor"]


@pytest.mark.usefixtures("uncompiled_graphs")
@pytest.mark.parametrize("memory", MEMORIES)
def test_the_update_is_one_graph_for_every_tape(memory, caplog):
    assert_close(history(memory, compile=True), history(memory), rtol=1e-3, atol=1e-3)
    assert "step by step" not in caplog.text


@pytest.mark.parametrize("memory", MEMORIES)
def test_bfloat16_follows_float32(memory):
    assert_close(history(memory, "bf16"), history(memory), rtol=0.05, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("memory", MEMORIES)
def test_the_compiled_update_follows_the_plain_one(memory, device, caplog):
    compiled = history(memory, compile=True, device=device)
    assert "step by step" not in caplog.text
    assert_close(compiled, history(memory, device=device), rtol=1e-3, atol=1e-3)
