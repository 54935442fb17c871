from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from helpers import TINY, metric_rows, offbeat, random_batch
from offbeat import components as parts
from offbeat.components.runs.settings import flatten
from offbeat.pipelines import SWDG
from offbeat.pipelines.launch.presets import published_presets

SMALL = ("recipe=fast", "actor.hidden=[8]", "critics.hidden=[8,8]")


def load(preset, *overrides):
    return SWDG.preset(preset, *overrides)


def agent(*overrides):
    return load("quickstart", *SMALL, *overrides).make_learner(
        4,
        2,
        parts.Hardware.choose("cpu", "fp32", False),
        50.0,
    )


def test_the_fast_recipe_is_the_same_for_every_dataset_and_is_customs():
    def learning(settings):
        apart = ("data.name", "data.random_steps", "baselines.", "log.", "eval.episodes")
        return {key: own for key, own in flatten(settings).items() if not key.startswith(apart)}

    wanted = learning(load("custom"))
    for preset in published_presets(SWDG):
        assert learning(load(preset, "recipe=fast")) == wanted, preset


def test_layer_norm_critics_are_plain_networks_that_start_at_the_given_value():
    ensemble, batch = agent()[1].loss.qvalue_network.ensemble, random_batch()
    values = ensemble(batch["observation"], batch["action"], torch.tensor([4, 1]))
    hidden = torch.cat([batch["observation"], batch["action"]], dim=-1)
    for layer, (weight, bias) in enumerate(zip(ensemble.weights, ensemble.biases, strict=True)):
        hidden = nn.functional.linear(hidden, weight[1], bias[1])
        hidden = nn.LayerNorm(8)(hidden).relu() if layer < 2 else hidden
    assert_close(values[1], hidden[:, 0], rtol=0, atol=1e-5)
    assert (values - 50).abs().max() < 0.1


def test_the_anchor_pulls_the_mean_action_and_fades_to_its_floor():
    stepper = agent("anchor.start=9", "anchor.floor=1", "anchor.half_life=2")[1]
    network, batch = stepper.loss.actor_network.network, random_batch()
    for update in range(5):
        distance = (network(batch["observation"])[0].tanh() - batch["action"]).square().sum(-1)
        expected = (1 + 8 * 0.5 ** (update / 2)) * distance.mean()
        assert_close(stepper.update(batch)["loss_anchor"], expected)


def test_the_policy_is_the_running_average_of_the_actor():
    averaged, stepper = agent("actor.average=0.6")
    trained = stepper.loss.actor_network.network.head.weight
    expected = trained.detach().clone()
    for update in range(12):
        stepper.update(random_batch())
        expected.lerp_(trained.detach(), max(0.6, 10 / (10 + update)))
    assert_close(averaged.network.head.weight, expected, rtol=0, atol=1e-7)
    assert not torch.equal(expected, trained)


def test_a_fast_run_resumes_exactly_and_its_q_starts_at_the_logged_value():
    command = ("swdg", *TINY, "recipe=fast", "data.rewards=null", "multi_step_from=0")
    offbeat(*command, "run_dir=parts", "train.updates=8")
    for folder in ("parts", "whole"):
        offbeat(*command, f"run_dir={folder}")
    assert metric_rows("parts") == metric_rows("whole")
    assert len({Path(own, "policy.safetensors").read_bytes() for own in ("parts", "whole")}) == 1
    rewards = parts.record("Pendulum-v1", 500)["rewards"]
    first_q = float(metric_rows("whole")["train/q"][0].split(",")[1])
    assert first_q == pytest.approx(100 * rewards.mean(), rel=1e-3)


def test_targets_span_several_steps_only_on_enough_data():
    def learned(override):
        offbeat("swdg", *TINY, "recipe=fast", override, f"run_dir='{override}'")
        return metric_rows(override)

    single = learned("multi_step=null")
    assert learned("multi_step_from=501") == single != learned("multi_step_from=500")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("critics.layer_norm=true", "needs critics.gradient=autograd"),
        ("anchor.floor=1", "Set all"),
        ("recipe=fast cloning=2", "Add recipe=bounded"),
    ],
)
def test_settings_that_need_each_other_say_so(override, words):
    with pytest.raises(parts.OffbeatError, match=words):
        load("quickstart", *override.split())
