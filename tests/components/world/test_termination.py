import numpy as np
import pytest
import torch
from tensordict import TensorDict

from helpers import make_columns
from offbeat import OffbeatError, load_dataset
from offbeat.components import (
    Agreement,
    ImaginedEnv,
    LearnedTermination,
    WorldEnsemble,
    record,
    termination_rule,
)
from offbeat.components.world.terminal_models import TerminalReward
from offbeat.components.world.termination import apply_rule


@pytest.mark.parametrize("task", ["Hopper-v3-low", "Walker2d-v3-low", "pen-human-v1"])
def test_a_built_in_rule_is_its_simulators(task):
    agreement = Agreement.measure(termination_rule(task), load_dataset(record(task, 600))[:])
    assert agreement.terminal > 0
    assert (len(agreement.missed), len(agreement.spurious), agreement.unchecked) == (0, 0, 0)


@pytest.mark.parametrize(
    ("task", "goal"),
    [("umaze", (0.75, 8.75)), ("medium-play", (20.75, 20.75)), ("large-play", (32.75, 24.75))],
)
def test_an_ant_arrives_at_the_mean_goal(task, goal):
    places = torch.tensor(goal) + torch.tensor([[0.17, 0.17], [0.18, 0.18]])
    assert termination_rule(f"antmaze-{task}-v2")(places).tolist() == [True, False]


def test_some_tasks_never_terminate():
    tasks = ("door-human-v1", "hammer-human-v1", "relocate-human-v1", "HalfCheetah-v3-low")
    assert [termination_rule(task) for task in tasks] == [None] * 4


def test_disagreement_by_hand():
    def rule(following):
        return (following[:, 0] > 2) & (following[:, 0] < 4)

    stored = Agreement.measure(rule, load_dataset(make_columns(".T.T.T", successors=True))[:])
    assert (stored.terminal, stored.missed.tolist(), stored.spurious.tolist()) == (3, [1, 5], [2])
    bare = Agreement.measure(rule, load_dataset(make_columns(".T.T.T"))[:])
    assert (bare.missed.tolist(), bare.spurious.tolist(), bare.unchecked) == ([], [2], 3)
    logged = load_dataset(make_columns("..T"))[:]
    Agreement.measure(lambda following: following.zero_()[:, 0] > 0, logged)
    assert logged["next", "observation"][:, 0].tolist() == [1, 2, 2]
    with pytest.raises(OffbeatError, match="one flag for each row"):
        Agreement.measure(lambda following: following > 0, load_dataset(make_columns("..T"))[:])


def cliff(seed, successors):
    """A walk of any scale that pays -50 for passing 1005, and 20 for passing 995."""
    rng, rows, place = np.random.default_rng(seed), [], 1000.0
    for action in rng.uniform(-2, 2, 4000):
        following = place + action
        reward = -50 * (following > 1005) + 20 * (following < 995)
        rows.append(([place, 3], [action], reward, reward != 0, False, [following, 3]))
        place = 1000.0 if reward else following
    names = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
    columns = dict(zip(names[: 5 + successors], zip(*rows, strict=True), strict=False))
    return load_dataset(columns)[:]


@pytest.mark.parametrize("successors", [True, False])
def test_a_learned_rule_finds_the_edges_in_new_data(successors):
    state = torch.get_rng_state()
    rule = LearnedTermination(cliff(0, successors), updates=400)
    assert torch.equal(torch.get_rng_state(), state)
    agreement = Agreement.measure(rule, cliff(1, successors))
    assert len(agreement.missed) + len(agreement.spurious) < 0.1 * agreement.terminal
    assert agreement.unchecked == 0


def test_a_terminal_step_that_the_world_never_saw_pays_as_the_logged_ones_did():
    logged, fresh = cliff(0, successors=False), cliff(1, successors=True)
    ends = fresh[fresh["next", "terminated"][:, 0]]
    assert torch.equal(TerminalReward(logged)(ends), ends["next", "reward"])

    def rule(following):
        return (following[:, 0] - 1000).abs() > 5

    world = WorldEnsemble(2, 2, 1, (8,))
    world.standardize(logged)
    options = {"terminates": rule, "terminal_reward": TerminalReward(logged)}
    env = ImaginedEnv(world, logged, [-2.0], [2.0], step_limit=1000, **options)
    step = env.rand_step(env.reset(TensorDict(batch_size=[300])))
    terminated = step["next", "terminated"]
    assert torch.equal(terminated, apply_rule(rule, step))
    is_logged = torch.isin(step["next", "reward"], torch.tensor([-50, 20]))
    assert terminated.any()
    assert torch.equal(is_logged, terminated)


@pytest.mark.parametrize(("cut", "starts"), [(True, [0, 1, 2, 7, 8]), (False, list(range(9)))])
def test_a_long_episode_is_cut_or_split_at_the_step_limit(cut, starts):
    logged = load_dataset(make_columns(".......x..x"))[:]
    env = ImaginedEnv(WorldEnsemble(1, 2, 1), logged, [-1.0], [1.0], step_limit=3, cut_long=cut)
    drawn = env.reset(TensorDict(batch_size=[300]))
    assert drawn["start"].unique().tolist() == starts
    expected = torch.tensor([0, 1, 2, 0, 1, 2, 0, 0, 1])[drawn["start"]]
    assert torch.equal(drawn["step_count"], expected)
