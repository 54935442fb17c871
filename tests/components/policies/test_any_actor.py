"""A saved policy is the trained one, whatever its actor is made of."""

import json

import pytest
import safetensors.torch
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.modules import MLP, Actor, ProbabilisticActor, TanhNormal

from offbeat import OffbeatError, load_policy
from offbeat import components as parts


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.outer = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)
        self.register_buffer("frequencies", torch.randn(3, 4))
        self.dropout, self.gain = nn.Dropout(0.5), 1.0

    def forward(self, observations):
        phases = observations @ self.frequencies
        hidden = self.dropout(self.inner(observations)) + torch.cat([phases.sin(), phases.cos()], 1)
        return self.gain * self.outer(self.norm(hidden)).view(observations.shape[0], -1).tanh()


def with_gelu():
    actor = parts.TanhGaussianActor(3, 2, [8])
    actor.network.layers[1] = nn.GELU()
    nn.init.normal_(actor.network.head.weight)
    return actor


def stochastic():
    network = nn.Sequential(MLP(3, 4, num_cells=[8]), NormalParamExtractor())
    module = TensorDictModule(network, ["observation"], ["loc", "scale"])
    return ProbabilisticActor(module, in_keys=["loc", "scale"], distribution_class=TanhNormal)


def policy_of(actor):
    return parts.Policy(actor, parts.Scalers(3, [0.0, -5.0], [10.0, 5.0]))


@pytest.mark.parametrize("make", [Unusual, lambda: Actor(Unusual()), with_gelu, stochastic])
def test_it_loads_without_its_code_and_acts_the_same(make):
    policy, observations = policy_of(make()), torch.randn(5, 7, 3)
    random_state = torch.get_rng_state()
    policy.save("policy")
    assert torch.equal(torch.get_rng_state(), random_state)
    loaded = load_policy("policy")
    torch.testing.assert_close(loaded.act(observations), policy.eval().act(observations))
    assert loaded.act(observations[0, 0]).shape == (2,)
    assert load_policy("policy", dtype=torch.float64).act(observations).dtype == torch.float64


def test_a_stochastic_actor_can_still_draw():
    policy_of(stochastic()).save("policy")
    assert load_policy("policy", deterministic=False).act(torch.zeros(200, 3)).std(0).min() > 1


def test_a_later_save_has_the_new_weights_and_the_new_numbers_of_its_code():
    policy, observations = policy_of(actor := Unusual()), torch.randn(9, 3)
    for change in (
        lambda: None,
        lambda: actor.outer.bias.data.add_(1),
        lambda: setattr(actor, "gain", 0.5),
    ):
        change()
        policy.save("policy")
        assert torch.equal(load_policy("policy").act(observations), policy.eval().act(observations))


def test_what_would_load_as_something_else_is_refused():
    class Branching(Unusual):
        def forward(self, observations):
            return super().forward(observations) * (1 if observations.sum() > 0 else -1)

    with pytest.raises(OffbeatError, match="must not branch on a tensor's value"):
        policy_of(Branching()).save("policy")
    policy = policy_of(actor := parts.TanhGaussianActor(3, 2, [8]))
    actor.network.layers[1] = nn.GELU()
    recurrent = parts.RecurrentActor(parts.HistoryEncoder(3, 2, parts.LSTMMemory(8)), [8])
    recurrent.head[2] = nn.GELU()
    for changed in (policy, parts.RecurrentPolicy(recurrent, policy.scalers)):
        with pytest.raises(OffbeatError, match="would act differently"):
            changed.save("policy")


@pytest.mark.parametrize("operation", ["aten.from_file.default", "builtins.eval", "aten.add.name"])
def test_a_file_cannot_name_another_operation(operation):
    policy_of(Unusual()).save("policy")
    with safetensors.safe_open("policy", "pt") as file:
        description = json.loads(file.metadata()["policy"])
    del description["checksum"]
    description["graphs"]["mean"]["steps"][0]["operation"] = operation
    tensors = safetensors.torch.load_file("policy")
    safetensors.torch.save_file(tensors, "edited", {"policy": json.dumps(description)})
    with pytest.raises(OffbeatError, match="cannot hold the operation"):
        load_policy("edited")
