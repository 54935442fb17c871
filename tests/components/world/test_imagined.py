import math

import gymnasium
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictSequential
from torch.testing import assert_close
from torchrl.envs import RewardSum, check_env_specs
from torchrl.modules import Actor, LSTMModule

from helpers import make_columns
from offbeat import components as parts
from offbeat.components.envs.tasks import BANDIT
from offbeat.components.world.imagined_env import Ending
from offbeat.components.world.rollouts import terminated_episodes

COLUMNS = make_columns("....x.........x", successors=True)
COLUMNS["next_observations"] += 0.5
COLUMNS["next_observations"][7] = -1  # a seam, with no flag
LOGGED = parts.load_dataset(COLUMNS)[:]
FIRST_ROW = torch.tensor([0] * 5 + [5] * 3 + [8] * 7)


def drifting_world():
    """Member m adds m + 1 to the observation and pays 10 (m + 1), with σ = e⁻⁵."""
    world = parts.WorldEnsemble(3, 2, 1, [4]).requires_grad_(False)
    world.network.weights[-1].zero_()
    drift = torch.arange(1.0, 4)[:, None] * torch.tensor([1, 1, 10])
    world.network.biases[-1][:, 0] = torch.cat([drift, torch.full((3, 3), -99)], dim=1)
    return world


U = math.sqrt(2 / 3 * (1 + 1 + 100) / 3)


def make_env(world=None, step_limit=10, **options):
    return parts.ImaginedEnv(
        world or drifting_world(), LOGGED, [-1.0], [1.0], step_limit=step_limit, **options
    )


def swdg_policy():
    return parts.Policy(parts.TanhGaussianActor(2, 1, [4]), parts.Scalers(2, [-1.0], [1.0]))


def recurrent_policy(memory=parts.LSTMMemory):
    actor = parts.RecurrentActor(parts.HistoryEncoder(2, 1, memory(6)), [4])
    return parts.RecurrentPolicy(actor, parts.Scalers(2, [-1.0], [1.0]))


def torchrl_policy():
    lstm = LSTMModule(2, 5, in_key="observation", out_key="features")
    return TensorDictSequential(lstm, Actor(torch.nn.Linear(5, 1), in_keys=["features"]))


def each_episode(rollouts):
    ends = rollouts.episodes["next", "done"][:, 0].nonzero()[:, 0] + 1
    return rollouts.episodes.split(ends.diff(prepend=ends.new_zeros(1)).tolist())


def test_it_meets_torchrls_contract():
    check_env_specs(make_env(horizon=20, terminates=lambda o: o[..., 0] > 1000))


@pytest.mark.parametrize(
    "make_policy", [lambda: None, swdg_policy, recurrent_policy, torchrl_policy]
)
def test_any_policy_rolls_out_alone_and_in_a_batch(make_policy):
    env, policy = make_env(horizon=3), make_policy()
    assert not env.rollout(100, policy)["real"].any()
    assert env.rollout(100, policy).shape == (3,)
    assert env.rollout(100, policy, tensordict=TensorDict(batch_size=[2, 4])).shape == (2, 4, 3)
    assert parts.imagine(env, policy, 5).horizons.tolist() == [3] * 5


def test_starts_are_uniform_over_steps_and_members_are_split_evenly():
    state = make_env().reset(TensorDict(batch_size=[15000]))
    assert state["member"].flatten().bincount().tolist() == [5000] * 3
    assert state["start"].flatten().bincount().tolist() == pytest.approx([1000] * 15, rel=0.12)
    assert torch.equal(state["step_count"], state["start"] - FIRST_ROW[state["start"]])
    first = make_env(from_first_step=True).reset(TensorDict(batch_size=[99]))
    assert first["start"].unique().tolist() == [0, 5, 8]


def test_an_episode_is_its_real_prefix_and_then_one_members_rollout():
    rollouts = parts.imagine(make_env(penalty=2.0), swdg_policy(), 60)
    members = []
    for episode, horizon in zip(each_episode(rollouts), rollouts.horizons.tolist(), strict=True):
        real, imagined = episode[: 10 - horizon], episode[10 - horizon :]
        assert episode["real"][:, 0].tolist() == [True] * len(real) + [False] * horizon
        start = int(imagined["observation"][0, 0])
        logged = LOGGED[int(FIRST_ROW[start]) : start]
        for key in ("observation", "action", ("next", "reward")):
            assert torch.equal(real[key], logged[key])
        assert torch.equal(imagined["observation"][1:], imagined["next", "observation"][:-1])
        (drift,) = (imagined["next", "observation"] - imagined["observation"]).round().unique()
        seen = imagined["next", "previous_reward"]
        assert_close(seen, torch.full_like(seen, 10 * drift), atol=0.05, rtol=0)
        assert_close(imagined["next", "reward"], seen - 2 * U)
        members.append(int(drift))
    assert sorted(members) == [1] * 20 + [2] * 20 + [3] * 20


@pytest.mark.parametrize("memory", [parts.LSTMMemory, parts.LRUMemory])
def test_the_memory_has_read_the_real_history(memory):
    env, policy = make_env(horizon=3), recurrent_policy(memory)
    for episode in each_episode(parts.imagine(env, policy, 30)):
        past = ()
        for step in episode.unbind(0):
            action, state = policy.act(step["observation"], *past)
            assert step["real"] or torch.allclose(action, step["action"], atol=1e-6)
            past = (state, step["action"], step["next", "previous_reward"])
    torch.manual_seed(1)
    first = env.rollout(1, policy, tensordict=TensorDict(batch_size=[30]))["action"][:, 0]
    torch.manual_seed(1)
    actions = [episode["action"][-3] for episode in each_episode(parts.imagine(env, policy, 30))]
    assert_close(first, torch.stack(actions))


@pytest.mark.parametrize(
    ("options", "ending", "horizon"),
    [
        ({"threshold": U - 0.01}, Ending.UNCERTAIN, 1),
        ({"threshold": U + 0.01}, Ending.STEP_LIMIT, 10),
        ({"horizon": 4}, Ending.HORIZON, 4),
        ({"terminates": lambda o: o[..., 0] > 0.5, "threshold": 0}, Ending.TERMINATED, 1),
    ],
)
def test_the_last_step_is_kept_and_only_termination_stops_bootstrapping(options, ending, horizon):
    env = make_env(from_first_step=True, **options)
    rollouts, is_terminal = parts.imagine(env, swdg_policy(), 6), ending == Ending.TERMINATED
    assert (rollouts.endings.tolist(), rollouts.horizons.tolist()) == ([ending] * 6, [horizon] * 6)
    following = rollouts.episodes["next"]
    assert torch.equal(following["terminated"], following["done"] & is_terminal)
    summary = rollouts.summary()
    assert (summary["horizon_median"], summary[f"ended_{ending.name.lower()}"]) == (horizon, 1)
    last = env.rollout(100)["next"][-1]
    assert (last["terminated"], last["truncated"]) == (is_terminal, not is_terminal)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_prediction_truncates_and_is_never_stored(bad):
    world = drifting_world()
    world.network.register_forward_hook(lambda _, x, y: torch.where(x[0][:, :1] > 7.5, bad, y))
    env = make_env(world, step_limit=99, terminates=lambda o: ~o.isfinite().all(-1))
    rollouts = parts.imagine(env, recurrent_policy(), 90)
    assert rollouts.endings.tolist() == [Ending.NON_FINITE] * 90
    steps = rollouts.episodes
    assert all(value.isfinite().all() for value in steps.values(True, True))
    assert not steps["next", "terminated"].any()
    assert steps["observation"][~steps["real"][:, 0], 0].max() < 7.5
    assert (rollouts.horizons == 0).any()
    assert (~steps["real"]).sum() == rollouts.horizons.sum()
    assert env.rollout(99)["next", "observation"].isfinite().all()


@pytest.mark.parametrize("wrap", [lambda policy: policy, lambda policy: policy.forward])
def test_every_reset_recalls_also_under_a_transform(wrap):
    env, policy = make_env(horizon=1), wrap(recurrent_policy())
    direct = env.rollout(30, policy, break_when_any_done=False)
    with env.acting(policy):
        summed = env.append_transform(RewardSum()).rollout(30, policy, break_when_any_done=False)
    for rollout in (direct, summed):
        assert torch.equal(rollout["is_init"], rollout["step_count"] == 0)
    both = torch.cat([direct.select("start", "action"), summed.select("start", "action")])
    for start in both["start"].unique():  # the same history gives the same action
        actions = both["action"][both["start"] == start]
        assert actions.max() - actions.min() < 1e-6


def test_terminal_rows_need_a_rule():
    with pytest.raises(parts.OffbeatError, match="1 terminal rows"):
        parts.ImaginedEnv(
            drifting_world(), parts.load_dataset(make_columns("..T")), [-1], [1], step_limit=9
        )


def test_a_folder_without_a_journal_is_refused_before_training():
    policy, buffer = swdg_policy(), parts.TapeBuffer(999, 2, 1)
    batches = parts.ImaginedBatches(make_env(), policy, policy.scalers, buffer)
    stepper = parts.GradientStepper(parts.WorldLoss(drifting_world()), [])
    with parts.RunFolder("run") as folder, pytest.raises(parts.OffbeatError, match="journal="):
        parts.OfflineTrainer(stepper, batches, updates=5, folder=folder).train()
    assert len(buffer) == 0


def test_finished_rollouts_cost_no_compute():
    world, rows = drifting_world(), []
    world.network.register_forward_pre_hook(lambda _, x: rows.append(len(x[0])))
    rollouts = parts.imagine(make_env(world), swdg_policy(), 30)
    assert sum(rows) == rollouts.horizons.sum() < 30 * len(rows)


def test_a_round_pays_for_its_share_of_updates():
    env, policy, buffer = make_env(), swdg_policy(), parts.TapeBuffer(999, 2, 1, batch_size=8)
    batches = parts.ImaginedBatches(env, policy, policy.scalers, buffer, rollouts=6)
    rounds = [batches.sample() is not None and len(buffer) // 66 for _ in range(7)]
    assert rounds == [1, 1, 1, 2, 2, 2, 3]  # 0.05 × 60 steps, prefixes included


@pytest.mark.parametrize("robot", ["hopper", "walker2d", "halfcheetah"])
def test_the_termination_rules_equal_the_simulators_flags(robot):
    name = f"{robot}-random-v2"
    columns, rule = parts.record(name, steps=4000), parts.termination_rule(name)
    if robot == "halfcheetah":
        assert rule is None
        assert not columns["terminals"].any()
        return
    assert columns["terminals"].sum() > 50
    assert (
        rule(torch.from_numpy(columns["next_observations"])).tolist()
        == columns["terminals"].tolist()
    )
    env = gymnasium.make(parts.find_task(name).simulator).unwrapped
    for height in (0.69, 0.71, 0.79, 0.81, 1.99, 2.01):  # edges that random play does not reach
        for angle in (-1.01, -0.99, -0.21, 0.19, 0.21, 0.99, 1.01):
            position = env.init_qpos.copy()
            position[1:3] = height, angle
            env.set_state(position, env.init_qvel)
            assert rule(torch.from_numpy(env._get_obs())) == env.terminated


def test_a_bandits_world_leaves_the_observation_alone():
    logged = parts.load_dataset(parts.record(BANDIT, steps=200))[:]
    env = parts.ImaginedEnv(
        parts.WorldEnsemble(3, 0, 2, [4]), logged, [-1, -1], [1, 1], step_limit=100
    )
    assert not env.rollout(100)["next", "observation"].any()


def test_a_rollout_from_a_terminal_step_brings_that_whole_logged_episode():
    logged = parts.load_dataset(make_columns("..T...x.T"))[:]
    env = parts.ImaginedEnv(
        drifting_world(), logged, [-1.0], [1.0], step_limit=9, terminates=lambda o: o[:, 0] > 99
    )
    episodes = terminated_episodes(env, starts=torch.tensor([7, 1, 5, 2]))
    assert episodes["next", "reward"][:, 0].tolist() == [7, 8, 0, 1, 2]
    for key in ("terminated", "done"):
        assert episodes["next", key][:, 0].tolist() == [False, True, False, False, True]
    assert episodes["real"].all()

    buffer, scalers = parts.TapeBuffer(5000, 2, 1, 2000), parts.Scalers(2, [-1.0], [1.0])
    tape = parts.ImaginedBatches(env, swdg_policy(), scalers, buffer, rollouts=100).sample()
    learned = tape["next", "reward"][tape["real"] & tape["next", "terminated"]]
    assert set(learned.tolist()) == {2, 8}


def test_the_threshold_is_measured_on_the_rows_that_the_world_learns_from():
    world, logged = parts.WorldEnsemble(3, 2, 1, [4]), parts.load_dataset(make_columns("....T"))[:]
    logged["observation"][-1] = 1000
    uncertainty = world.uncertainty(logged)
    calibration = parts.Calibration.measure(world, logged)
    assert calibration.threshold == uncertainty[:-1].max().item()
    assert calibration.mean == pytest.approx(uncertainty[:-1].mean().item())
