import h5py
import numpy as np
import pytest

from offbeat import OffbeatError
from offbeat.components import PolicySnapshot, record


def test_a_recording_is_seeded_and_joined_within_episodes():
    columns = record("hopper-random-v2", 400, seed=1)
    np.testing.assert_equal(columns, record("hopper-random-v2", 400, seed=1))
    assert not np.array_equal(columns["actions"], record("hopper-random-v2", 400)["actions"])
    joined = (columns["next_observations"][:-1] == columns["observations"][1:]).all(1)
    np.testing.assert_array_equal(joined, ~columns["terminals"][:-1])
    assert columns["terminals"].sum() > 5
    assert columns["actions"].std() == pytest.approx(3**-0.5, rel=0.05)  # uniform in [-1, 1]


@pytest.mark.parametrize("robot", ["hopper", "halfcheetah", "walker2d"])
def test_a_files_policy_acts_as_its_logged_actions_did(shared, robot):
    path, rng = shared / "d4rl" / f"{robot}_medium-v2.hdf5", np.random.default_rng(0)
    policy = PolicySnapshot.load(path)
    with h5py.File(path) as file:
        observations, logged = file["observations"][:], file["actions"][:]
    first, second = (np.array([policy(o, rng) for o in observations]) for _ in range(2))
    assert np.abs(first - logged).mean() == pytest.approx(np.abs(first - second).mean(), rel=0.06)


def test_a_snapshot_earns_its_published_return(shared):
    policy = PolicySnapshot.load(shared / "policies" / "halfcheetah_online_3.npz")
    rewards = record("halfcheetah-medium-v2", 3000, policy)["rewards"]
    assert rewards.sum() / 3 == pytest.approx(7843, rel=0.05)
    with pytest.raises(OffbeatError, match=r"maps \(17,\) to \(6,\).*\(11,\) to \(3,\)"):
        record("hopper-medium-v2", 10, policy)


def test_files_without_a_plain_policy_are_refused(tmp_path):
    h5py.File(tmp_path / "data.hdf5", "w").close()
    np.savez(tmp_path / "other.npz", weights=np.zeros(3))
    np.savez(tmp_path / "pickled.npz", weights=np.array([{}]))
    (tmp_path / "text.npz").write_text("hello")
    for name, message in [
        ("data.hdf5", "'metadata/policy' is missing"),
        ("other.npz", "'fc0/weight' is missing"),
        ("pickled.npz", "plain arrays"),
        ("text.npz", "plain arrays"),
    ]:
        with pytest.raises(OffbeatError, match=message):
            PolicySnapshot.load(tmp_path / name)
