import h5py
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data.datasets import D4RLExperienceReplay

from helpers import make_columns, write_hdf5
from offbeat import load_dataset
from offbeat.components import Batches, record


def summarise(buffer):
    """Each kept row as (row, successor or None, flag)."""
    steps, after = buffer[:], buffer[:]["next"]
    assert torch.equal(after["done"], after["terminated"] ^ after["truncated"])
    assert torch.equal(after["reward"][:, 0], steps["observation"][:, 0])
    flags = [
        "T" if t else "x" if x else "."
        for t, x in zip(after["terminated"], after["truncated"], strict=True)
    ]
    successors = [
        o[0].item() if seen else None
        for o, seen in zip(after["observation"], after["observed"], strict=True)
    ]
    return list(zip(steps["observation"][:, 0].tolist(), successors, flags, strict=True))


def test_without_successors_by_hand():
    buffer = load_dataset(make_columns("..x.TxB..."))
    assert summarise(buffer) == [
        (0, 1, "."),
        (1, 2, "x"),  # row 2 timed out
        (3, 4, "."),
        (4, None, "T"),  # row 5 is a whole episode with no transition
        (6, None, "T"),
        (7, 8, "."),
        (8, 9, "x"),  # the open tail
    ]
    assert (buffer.rows_read, buffer.rows_dropped) == (10, 3)


def test_stored_successors_are_used_at_every_end():
    buffer = load_dataset(make_columns(".xTB.", successors=True))
    assert summarise(buffer) == [(row, row + 0.5, flag) for row, flag in enumerate(".xTTx")]
    assert buffer.rows_dropped == 0


@pytest.mark.parametrize("seed", range(20))
def test_random_flags_agree_with_a_loop_over_episodes(seed, monkeypatch):
    monkeypatch.setattr("offbeat.components.data.episodes.BLOCK_ROWS", 7)
    flags = ".." + "".join(np.random.default_rng(seed).choice(list("....TxB"), 40))
    expected, start = [], 0
    for end, flag in enumerate(flags):
        if flag != "." or end == len(flags) - 1:
            episode = [(row, row + 1, ".") for row in range(start, end)]
            if flag in "TB":
                episode.append((end, None, "T"))
            elif episode:
                episode[-1] = (end - 1, end, "x")
            expected, start = expected + episode, end + 1
    buffer = load_dataset(make_columns(flags))
    assert summarise(buffer) == expected
    assert len(buffer) + buffer.rows_dropped == len(flags)


def test_d4rls_qlearning_dictionary_keeps_its_episodes():
    """It has no time-outs, leaves their rows out, and gives a terminal row the next start."""
    columns = make_columns("..x.T..")
    del columns["timeouts"]
    rows = np.array([0, 1, 3, 4, 5])
    table = {name: column[rows] for name, column in columns.items()}
    buffer = load_dataset(table | {"next_observations": columns["observations"][rows + 1]})
    assert summarise(buffer) == [(0, 1, "."), (1, 2, "x"), (3, 4, "."), (4, None, "T"), (5, 6, "x")]


@pytest.mark.parametrize("flag_type", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_every_way_of_storing_gives_the_same_buffer(tmp_path, flag_type):
    clean = make_columns("..x.T..")
    other = {name: column.astype(">f8") for name, column in clean.items()}
    other["rewards"] = other["rewards"][:, None]
    other["terminals"] = clean["terminals"].astype(flag_type)
    other["timeouts"] = clean["timeouts"].astype(flag_type)[:, None]
    tensors = {name: torch.from_numpy(column) for name, column in clean.items()}
    expected = load_dataset(clean)
    for source in (other, tensors, write_hdf5(tmp_path / "data.hdf5", other)):
        torch.testing.assert_close(load_dataset(source)[:].to_dict(), expected[:].to_dict())
    assert load_dataset(other).source.sha256 == expected.source.sha256


def test_the_callers_arrays_and_file_are_left_alone(tmp_path):
    columns, before = make_columns("..x.T.."), make_columns("..x.T..")
    load_dataset(columns)[:]["observation"].zero_()
    np.testing.assert_equal(columns, before)
    path = write_hdf5(tmp_path / "data.hdf5", columns)
    load_dataset(path).delete()
    assert list(tmp_path.iterdir()) == [path]


def test_it_is_torchrls_buffer():
    buffer = load_dataset(record("Pendulum-v1", 300), batch_size=32)
    assert isinstance(buffer, D4RLExperienceReplay)
    assert buffer.sample()["next", "reward"].shape == (32, 1)


def test_torchrls_own_converter_still_loses_successors(tmp_path, monkeypatch):
    """When this fails, the subclass may no longer need a converter of its own."""
    columns = make_columns(".x..T.", successors=True)
    monkeypatch.setattr(
        D4RLExperienceReplay,
        "_get_dataset_direct_download",
        lambda self, *_: self._process_data_from_env(TensorDict(columns).auto_batch_size_(1)),
    )
    stock = D4RLExperienceReplay("made-up", 4, root=tmp_path, direct_download=True)
    assert stock[1]["next", "observation"].tolist() == [0, 0]


def test_batches_are_whole_uniform_rows():
    buffer = load_dataset(make_columns("..xT.", successors=True))
    batch = Batches(buffer[:], 5000).sample()
    rows = batch["observation"][:, 0].long()
    torch.testing.assert_close(batch.to_dict(), buffer[:][rows].exclude("index").to_dict())
    assert rows.bincount().tolist() == pytest.approx([1000] * 5, rel=0.1)


def test_every_real_file_loads_by_the_rules(shared):
    paths = sorted((shared / "d4rl").glob("*.hdf5"))
    assert len(paths) >= 19
    for path in paths:
        buffer = load_dataset(path)
        steps = buffer[:]
        with h5py.File(path) as file:
            terminals, timeouts = (file[name][:].astype(bool) for name in ("terminals", "timeouts"))
            assert len(buffer) + buffer.rows_dropped == len(terminals)
            assert steps["next", "terminated"].sum() == terminals.sum()
            if "next_observations" in file:
                stored = file["next_observations"][:].astype(np.float32)
                np.testing.assert_array_equal(steps["next", "observation"], stored)
            elif "antmaze" not in path.name:
                assert buffer.rows_dropped == (timeouts & ~terminals).sum()
        inside = ~steps["next", "done"][:-1, 0]
        assert torch.equal(
            steps["next", "observation"][:-1][inside], steps["observation"][1:][inside]
        )
