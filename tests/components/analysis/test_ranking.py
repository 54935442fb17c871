import math

import numpy as np
import pytest
import torch

from offbeat import load_dataset
from offbeat.components import ImaginedEvaluation, LearnedTermination, Ranking, WorldEnsemble
from offbeat.components.analysis.ranking.imagined_returns import ImaginedReturn
from offbeat.components.analysis.ranking.termination_checks import doubt_about_episodes


class Line(WorldEnsemble):
    """s′ = s + a, and member i pays 1 + i + 10·max(0, s′ − 10). U is s′."""

    def __init__(self):
        super().__init__(2, 1, 1, [2])

    def expected(self, observation, action):
        return observation + action

    def forward(self, step):
        following = step["observation"] + step["action"]
        step["next", "observation"], step["uncertainty"] = following, following
        return step.set(("next", "reward"), 1 + step["member"] + 10 * (following - 10).relu())


def log(*lengths, terminal=False):
    """Walks from 0 by steps of 1. The first row pays −1, the last 5 and every other 1."""
    position = np.concatenate([np.arange(length, dtype="f") for length in lengths])[:, None]
    ends = np.isin(np.arange(len(position)), np.cumsum(lengths) - 1)
    rewards, actions = np.ones(len(position), "f"), np.ones_like(position)
    rewards[[0, -1]], actions[[0, 1], 0] = (-1, 5), (0, 3)
    flags = {"terminals": ends & terminal, "timeouts": ends & (not terminal)}
    arrays = {"observations": position, "next_observations": position + 1, "actions": actions}
    return load_dataset(arrays | flags | {"rewards": rewards})[:]


def walk(speed):
    return lambda step: step.set("action", torch.full_like(step["observation"], speed))


def test_inside_the_data_the_interval_is_the_members_range():
    judge = ImaginedEvaluation(Line(), log(10), math.inf, episodes=3)
    assert judge(walk(1)) == ImaginedReturn(15, 15, [10, 20], [10, 20], 0, None)
    assert (judge.logged_return, judge.longest) == (12, 10)


def test_after_leaving_the_logged_extremes_fill_the_episode():
    found = ImaginedEvaluation(Line(), log(10), threshold=4.5)(walk(1))
    assert found == ImaginedReturn(6 - 6, 15, [4 - 6, 8 - 6], [4 + 30, 8 + 30], 1, 4)


def test_an_episode_that_can_terminate_is_sure_only_of_what_it_has():
    logged = log(10, terminal=True)
    logged["next", "reward"][0] = 0.5
    judge = ImaginedEvaluation(Line(), logged, 4.5, step_limit=20, terminates=lambda s: s >= 8)
    assert judge(walk(1)) == ImaginedReturn(6 + 1.5 + 5, 12, [4, 8], [4 + 21, 8 + 21], 1, 4)
    assert judge(walk(0)).member_low == [20, 40]


@pytest.mark.parametrize("speed", [3, 100, math.nan])
def test_a_reward_that_all_members_agree_on_beyond_the_data_is_not_believed(speed):
    judge = ImaginedEvaluation(Line(), log(10), math.inf)
    returns = {"exploiter": judge(walk(speed)), "steady": judge(walk(0.5))}
    ranking = Ranking.of(returns, logged_return=5)
    assert (ranking.order[0], ranking.choice, ranking.rivals) == ("steady", "steady", ["exploiter"])
    assert Ranking.of({"exploiter": returns["exploiter"]}, -100).verdict.startswith("Cannot tell")


def test_imagined_episodes_are_as_long_as_the_logged_ones():
    judge = ImaginedEvaluation(Line(), log(12, 3), math.inf, step_limit=10, episodes=2000)
    assert judge.logged_return == pytest.approx(17 / 3)  # of 10, 2 and 3 steps
    assert judge(walk(0)).estimate == pytest.approx(1.5 * 5, rel=0.03)


def test_a_limit_that_the_logged_controller_kept_does_not_hold_a_policy_back():
    logged = log(20)
    for key in ("observation", ("next", "observation")):
        logged[key] = logged[key].clamp(max=5)
    assert ImaginedEvaluation(Line(), logged, math.inf)(walk(0.4)).leaves == 1


@pytest.mark.parametrize("levels", [2, 5])
def test_noise_alone_does_not_leave_the_data_or_put_a_switch_between_its_positions(levels):
    class Noisy(Line):
        def expected(self, observation, action):
            return torch.full_like(observation, 0.2)

        def forward(self, step):
            noise = 5 * torch.randn_like(step["observation"])
            return super().forward(step).set(("next", "observation"), 0.2 + noise)

    logged, seen = log(20), []
    for key in ("observation", ("next", "observation")):
        logged[key] = logged[key] % levels
    judge = ImaginedEvaluation(Noisy(), logged, math.inf, episodes=200)
    assert judge(lambda step: seen.append(step["observation"]) or walk(0)(step)).leaves == 0
    seen = torch.cat(seen[1:])
    assert (seen.min(), seen.max()) == (0, levels - 1)
    if levels == 2:
        assert (len(seen.unique()), seen.mean().item()) == (2, pytest.approx(0.2, abs=0.02))


def test_the_expected_observation_is_that_of_each_episodes_own_member():
    class Split(Line):
        def expected(self, observation, action):
            return observation * 0 + torch.tensor([0, 99])[:, None, None]

    found = ImaginedEvaluation(Split(), log(10), math.inf)(walk(0))
    assert (found.leaves, found.member_low) == (0.5, [10, -10])


def test_a_crash_is_paid_for_once():
    logged = log(10, terminal=True)
    logged["next", "reward"][-1] = -100
    judge = ImaginedEvaluation(Line(), logged, 4.5, step_limit=10, terminates=lambda s: s > 99)
    assert judge(walk(1)).member_low == [4 - 6 - 100, 8 - 6 - 100]


def test_an_episode_that_terminated_gets_the_time_that_the_others_had():
    def steps(cut, terminated):
        logged = torch.cat([log(*cut), log(*terminated, terminal=True)])
        judge = ImaginedEvaluation(
            Line(), logged, math.inf, step_limit=40, episodes=2000, terminates=lambda s: s > 99
        )
        return judge(walk(0)).estimate / 1.5

    # Half are allowed 10 steps and half 40, and each terminates after 5 or 20 if it may.
    assert steps([10] * 100, [5] * 200 + [20] * 100) == pytest.approx(25, rel=0.06)
    assert steps([10], [5] * 200 + [20] * 200) == pytest.approx(40, rel=0.01)  # a file's open tail


def test_single_steps_allow_no_choice():
    doubt = doubt_about_episodes(log(*[1] * 9, 3), None, Line())
    ranking = Ranking.of({"a": sure(5, 9)}, 3, doubt=doubt)
    assert (ranking.choice, "after one step" in ranking.verdict) == (None, True)
    assert doubt_about_episodes(log(1, 3, 3), None, Line()) is None


@pytest.mark.parametrize("has_successors", [True, False])
@pytest.mark.parametrize(("height", "is_doubted"), [(4, True), (9, False), (10, False), (11, True)])
def test_a_rule_must_end_the_logged_episodes_about_when_they_ended(
    height, is_doubted, has_successors
):
    logged = log(10, 10, terminal=True)
    if not has_successors:
        logged["next", "observation"][[9, 19]], logged["next", "observed"][[9, 19]] = 9, False
    assert bool(doubt_about_episodes(logged, lambda s: s >= height, Line())) == is_doubted


@pytest.mark.slow
def test_rare_terminations_that_were_learned_by_heart_are_doubted():
    logged = torch.cat([log(*[10] * 6, terminal=True), log(*[5] * 40)])
    assert doubt_about_episodes(logged, LearnedTermination(logged), Line()) is None
    logged["next", "observation"] = torch.randn(260, 8, generator=torch.Generator().manual_seed(0))
    logged["observation"] = logged["next", "observation"].roll(1, 0)
    assert "misses" in doubt_about_episodes(logged, LearnedTermination(logged, updates=1), Line())


def test_every_policy_gets_the_same_draws_and_the_callers_stream_is_kept():
    judge = ImaginedEvaluation(WorldEnsemble(3, 1, 1, [4]), log(5, 5), math.inf)
    before = torch.get_rng_state()
    assert judge(walk(1)) == judge(walk(1)) != judge(walk(0.5))
    assert torch.equal(before, torch.get_rng_state())


def sure(*members):
    return ImaginedReturn(np.mean(members), 0, list(members), list(members), 0.0, None)


@pytest.mark.parametrize(
    ("returns", "at_home", "choice", "words"),
    [
        ({"a": sure(5, 9), "b": sure(4, 8)}, [], "a", "and every other policy"),
        ({"a": sure(5, 9), "b": sure(6, 7)}, [], "a", "cannot tell whether it beats b"),
        ({"a": sure(5, 9), "b": sure(4, 8)}, ["a"], "b", "cannot tell whether it beats a"),
        ({"a": sure(5, 9)}, ["a"], None, "Cannot tell: what beats"),
        ({"a": sure(2, 9)}, [], None, "Cannot tell: no policy that keeps"),
        ({"a": sure(1, 2)}, [], None, "Choose none"),
    ],
)
def test_the_verdict(returns, at_home, choice, words):
    ranking = Ranking.of(returns, 3, at_home)
    assert ranking.choice == choice
    assert words in ranking.verdict
