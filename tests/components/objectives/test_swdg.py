import pytest
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SoftUpdate
from torchrl.objectives.value import TD0Estimator

from helpers import random_batch
from offbeat import components as parts
from plain_swdg import PlainSWDG, network
from small_agent import make_stepper

EXACT = {"rtol": 1e-9, "atol": 1e-9}
CASES = [
    ((6, 4, 2), "entering", 2.0),
    ((6, 4, 2), "previous", 2.0),
    ((6, 4, 2), "window", 2.0),
    ((10, 8, 4), "entering", 5.0),  # |U| = N - m
    ((7, 2, 3), "entering", 0.0),  # |U| = m
    ((5, 1, 1), "entering", 1.0),  # no pairs
    ((4, 4, 1), "entering", 1.0),  # EDAC
    ((4, 4, 1), "entering", 0.0),  # SAC-N
]


def stacked(critics, attribute=lambda parameter: parameter):
    """Plain critics' tensors in the order of an ensemble's parameters."""
    return [
        torch.stack([attribute(getattr(critic[layer], part)) for critic in critics])
        for part in ("weight", "bias")
        for layer in range(0, len(critics[0]), 2)
    ]


@pytest.mark.parametrize("kind", [parts.FastReluEnsemble, parts.ReluEnsemble])
@pytest.mark.parametrize(("shape", "target", "eta"), CASES)
def test_losses_gradients_and_updates_match_the_plain_equations(kind, shape, target, eta):
    stepper = make_stepper(shape, kind=kind, target=target, eta=eta, dtype=torch.float64)
    loss, (count, size, stride) = stepper.loss, shape
    ensemble, actor = loss.qvalue_network.ensemble, list(loss.actor_network.parameters())
    plain = PlainSWDG(
        network(actor[::2], actor[1::2]),
        [
            network([w[i] for w in ensemble.weights], [b[i] for b in ensemble.biases])
            for i in range(count)
        ],
        **{"size": size, "stride": stride, "target": target, "eta": eta},
        **{"gamma": 0.9, "tau": 0.1, "lr": 0.01, "alpha": 0.7},
    )
    ours = [*ensemble.parameters(), *actor, loss.log_alpha]
    seen = []
    stepper.optimizers[0].register_step_pre_hook(lambda *_: seen.append([p.grad for p in ours]))

    for update in range(7):
        batch = random_batch(dtype=torch.float64)
        outcome = (batch["next", key] for key in ("reward", "observation", "terminated"))
        torch.manual_seed(update)
        expected = plain.losses(batch["observation"], batch["action"], *outcome)
        torch.manual_seed(update)
        metrics = stepper.update(batch)
        assert_close({name: metrics[name] for name in expected}, expected, **EXACT)

        plain.backward(expected)
        others = [*plain.actor.parameters(), plain.log_alpha]
        grads = stacked(plain.critics, lambda p: torch.zeros_like(p) if p.grad is None else p.grad)
        assert_close(seen[-1], grads + [p.grad for p in others], **EXACT)

        plain.step()
        assert_close(ours, stacked(plain.critics) + others, rtol=1e-7, atol=1e-7)
        targets = list(loss.target_qvalue_network_params.values(True, True))
        assert_close(targets, stacked(plain.targets), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("kind", [parts.FastReluEnsemble, parts.ReluEnsemble])
def test_each_loss_reaches_only_its_own_parameters(kind):
    loss = make_stepper(kind=kind).loss
    owners = {"loss_qvalue": "qvalue_network", "loss_actor": "actor_network", "loss_alpha": "log"}
    for output, owner in owners.items():
        loss.zero_grad()
        loss(random_batch())[output].backward()
        for name, parameter in loss.named_parameters():
            assert (parameter.grad is not None) == name.startswith(owner), (output, name)


def test_the_batch_is_left_alone_but_for_its_td_error():
    batch = random_batch()
    before = batch.clone()
    make_stepper().loss(batch)
    del batch["td_error"]
    assert set(batch.keys(True, True)) == set(before.keys(True, True))
    assert (batch == before).all()


def seeded_loss(loss, batch):
    torch.manual_seed(1)
    return loss(batch).to_dict()


def test_set_keys_renames_what_is_read():
    loss, batch = make_stepper().loss, random_batch()
    expected = seeded_loss(loss, batch)
    batch.rename_key_("action", ("logged", "u"))
    batch["next"].rename_key_("reward", "pay").rename_key_("terminated", "over")
    loss.set_keys(action=("logged", "u"), reward="pay", terminated="over")
    assert_close(seeded_loss(loss, batch), expected)
    loss.make_value_estimator(gamma=0.9, target="entering")
    assert_close(seeded_loss(loss, batch), expected)
    with pytest.raises(ValueError, match="not an accepted"):
        loss.set_keys(colour="red")


def test_batch_dimensions_do_not_matter():
    loss, batch = make_stepper().loss, random_batch()
    assert_close(seeded_loss(loss, batch.reshape(3, 4)), seeded_loss(loss, batch))


def test_torchrls_estimator_gives_the_target_over_the_window():
    loss, batch = make_stepper(target="window").loss, random_batch()
    loss.target_qvalue_network_params.data.mul_(0.5)
    expected = seeded_loss(loss, batch)
    loss.make_value_estimator(TD0Estimator(gamma=0.9, value_network=None))
    assert_close(seeded_loss(loss, batch), expected)


def test_a_users_estimator_is_used_and_its_shape_checked():
    class Constant(parts.DelayedMinEstimator):
        shape = (12, 1)

        def value_estimate(self, tensordict, **_):
            return torch.full(self.shape, 3.0)

    loss, batch = make_stepper(eta=0.0).loss, random_batch()
    loss.make_value_estimator(Constant(loss.qvalue_network))
    values = loss.qvalue_network(batch.copy())["state_action_value"]
    assert_close(loss(batch)["loss_qvalue"], (values - 3).square().mean(0).sum())
    Constant.shape = (12,)
    with pytest.raises(ValueError, match=r"shape \[12, 1\], not \[12\]"):
        loss(batch)


def test_a_users_actor_and_critics_learn_under_their_own_keys():
    body = nn.Sequential(MLP(4, 4, num_cells=[16]), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(body, ["state"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        out_keys=["u"],
        distribution_class=TanhNormal,
    )
    normed = {"norm_class": nn.LayerNorm, "norm_kwargs": {"normalized_shape": 16}}
    own = [ValueOperator(MLP(6, 1, num_cells=[16], **normed), ["state", "u"]) for _ in range(4)]
    window = parts.SlidingWindow(4, 3, 1)
    critics = parts.WindowedEnsemble(own, window, in_keys=["state", "u"], out_key="q")
    loss = parts.SWDGLoss(actor, critics, parts.DelayedMinEstimator(critics, gamma=0.0), eta=0.1)
    loss.set_keys(action="u")
    optimizers = [
        parts.WindowedAdam(critics.parameters(), window, lr=0.02),
        torch.optim.Adam(actor.parameters(), lr=0.01),
    ]
    stepper = parts.GradientStepper(loss, optimizers, [SoftUpdate(loss, tau=0.1), window])

    batch = random_batch(64).rename_key_("observation", "state").rename_key_("action", "u")
    batch["next"].rename_key_("observation", "state")
    batch["next", "reward"] = 5 * batch["u"][:, :1]
    first, *_, last = (stepper.update(batch) for _ in range(80))
    assert last["loss_qvalue"] < first["loss_qvalue"] / 10
    assert actor(batch.copy())["u"][:, 0].mean() > 0.5


def test_saturated_actions_keep_a_true_log_probability():
    loss = make_stepper().loss
    head = loss.actor_network.network.head
    with torch.no_grad():
        head.weight.zero_()
        head.bias.copy_(torch.tensor([20.0, 20.0, 0.0, 0.0]))
    batch = random_batch(4000)
    # Each dimension has the Gaussian's entropy, 1.419, plus log tanh'(20) = log 4 - 40.
    assert loss(batch)["entropy"].item() == pytest.approx(2 * (1.419 + 1.386 - 40), abs=0.2)
    distribution = loss.actor_network.get_dist(batch)  # TorchRL's fault, which the loss avoids
    assert abs(distribution.log_prob(distribution.rsample()).mean() - 74.4) > 10
