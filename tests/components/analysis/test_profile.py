import numpy as np
import pytest
import torch

from offbeat import load_dataset
from offbeat.components import PolicySnapshot, find_task, profile_dataset, record
from offbeat.components.analysis.jumps import find_breaks, find_jumps
from offbeat.components.envs.spaces import Spaces


def test_a_profile_by_hand():
    table = {
        "episode": [0, 0, 0, 1, 1, 1, 1, 1],
        "obs_a": [1, 2, 3, 1, 2, 3, 4, 5],
        "obs_b": [7] * 8,
        "action": [0, 0, 10, 0, 5, 5, 5, 5],
        "reward": [1, 1, 1, 2, 2, 2, 4, 99],
        "terminated": [0, 0, 1, 0, 0, 0, 0, 0],
    }
    profile = profile_dataset(load_dataset(table), reference=(0, 14))
    assert profile["rows"] == {"read": 8, "kept": 7, "dropped": {"no successor": 1}}
    assert profile["episodes"] == {"count": 2, "terminated": 1, "truncated": 1}
    assert [profile["returns"][key] for key in ("min", "mean", "max")] == [3, 6.5, 10]
    assert (profile["lengths"]["median"], profile["constant_columns"]) == (3.5, ["obs_b"])
    assert [profile["actions"][0][key] for key in ("at_low", "at_high")] == [3 / 7, 1 / 7]
    assert profile["quality"] == {"score": 50, "typical_return": 7, "best_tenth_return": 10}
    assert (profile["coverage"]["actions"], profile["coverage"]["state_dimensions"]) == (None, 1)


def test_quality_counts_an_episode_only_up_to_the_tasks_limit():
    table = {"episode": [0] * 11, "obs": range(11), "action": [0] * 11, "reward": [1] * 11}
    profile = profile_dataset(load_dataset(table), (0, 4), Spaces(1, np.zeros(1), np.ones(1), 4))
    assert (profile["returns"]["mean"], profile["quality"]["score"]) == (10, 100)


def drift(noise):
    """A leaky integrator, under a fixed rule plus uniform noise, with a set point that switches."""
    rng, rows, place = np.random.default_rng(0), [], 0.0
    for step in range(3000):
        action = (1 - noise) * np.sin(step / 20) + noise * rng.uniform(-1, 1)
        rows.append([1e-9 * place, np.sin(step / 20), step // 500, action])
        place = 0.98 * place + 0.05 * action
    rows = np.array(rows)
    return {"episode": [0] * 3000, "obs": rows[:, :3], "action": rows[:, 3], "reward": rows[:, 1]}


@pytest.mark.parametrize(("noise", "method"), [(0, "swdg"), (0.4, "swdg"), (1, "neubay")])
def test_coverage_is_the_share_of_uniform_noise(noise, method):
    profile = profile_dataset(load_dataset(drift(noise)))
    assert profile["coverage"]["actions"] == pytest.approx(noise, abs=0.05)
    assert (profile["suggestion"]["method"], profile["jumps"]["count"]) == (method, 0)


def test_a_stretch_of_missing_rows_is_a_jump_or_with_successors_a_break():
    table = drift(0.1)
    kept = np.r_[0:1000, 1060:3000]
    cut = {name: np.asarray(column)[kept] for name, column in table.items()}
    assert find_jumps(load_dataset(cut)).tolist() == [999]
    cut = {name: column[:-1] for name, column in cut.items()}
    for columns in (slice(None), slice(1)):  # the first is tiny
        stored = {"obs": cut["obs"][:, columns], "next_obs": table["obs"][kept[:-1] + 1, columns]}
        dataset = load_dataset(cut | stored)
        assert (find_breaks(dataset).tolist(), find_jumps(dataset).tolist()) == ([999], [])


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["hopper", "halfcheetah", "walker2d"])
def test_random_mixed_and_medium_replicas_are_in_order(shared, robot):
    task, path = f"{robot}-medium-v2", shared / "d4rl" / f"{robot}_medium-v2.hdf5"
    random, medium = record(task, 5000), record(task, 5000, PolicySnapshot.load(path))
    random["timeouts"][-1] = True
    mixed = {name: np.concatenate([random[name], medium[name]]) for name in random}
    reference = find_task(task).reference
    profiles = [profile_dataset(load_dataset(own), reference) for own in (random, mixed, medium)]
    assert (np.diff([profile["quality"]["score"] for profile in profiles]) > 10).all()
    assert (np.diff([profile["coverage"]["actions"] for profile in profiles]) < -0.1).all()
    assert [profile["suggestion"]["method"] for profile in profiles] == ["neubay", "neubay", "swdg"]


@pytest.mark.slow
def test_wide_data_is_fitted_in_groups_and_its_jump_is_still_found(monkeypatch):
    rng, widths, solve = np.random.default_rng(0), [], torch.linalg.lstsq
    walk = rng.normal(size=(2000, 600)).cumsum(0)
    walk[1200:] += 100
    flags = {"terminals": np.zeros(2000), "timeouts": np.zeros(2000)}
    steps = {"observations": walk, "actions": rng.normal(size=(2000, 1)), "rewards": walk[:, 0]}

    def spy(inputs, *arguments, **options):
        widths.append(inputs.shape[1])
        return solve(inputs, *arguments, **options)

    monkeypatch.setattr(torch.linalg, "lstsq", spy)
    profile = profile_dataset(load_dataset(steps | flags))
    assert (profile["jumps"]["rows"], max(widths)) == ([1199], 130)
    spreads = np.linalg.eigvalsh(np.corrcoef(walk[:-1].T))
    exact = spreads.sum() ** 2 / (spreads**2).sum()
    assert profile["coverage"]["state_dimensions"] == pytest.approx(exact, rel=0.25)
