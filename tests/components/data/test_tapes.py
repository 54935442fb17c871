from collections import Counter

import psutil
import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from offbeat import OffbeatError
from offbeat.components import TapeBuffer
from offbeat.components.data.journal import Journal
from offbeat.components.data.tapes import row_bytes
from offbeat.components.world.member_epochs import MemberEpochs


def episodes(lengths, first=0):
    """The observation is (episode, time). Even episodes terminate, and the first step is real."""
    number = torch.repeat_interleave(torch.tensor(lengths)) + first
    time = torch.cat([torch.arange(length) for length in lengths])
    done = (number.diff(append=torch.tensor([-1])) != 0)[:, None]
    observation = torch.stack([number, time], dim=1).float()
    following = {
        "observation": observation + torch.tensor([0, 1]),
        "reward": time[:, None] + 10.0,
        "previous_reward": time[:, None] + 20.0,
        "done": done,
        "terminated": done & (number[:, None] % 2 == 0),
    }
    action, real = time[:, None] + 30.0, time[:, None] == 0
    return TensorDict(
        observation=observation, action=action, real=real, next=following, batch_size=[len(time)]
    )


def test_a_tape_by_hand():
    buffer = TapeBuffer(10, 2, 1, batch_size=5)
    buffer.extend(episodes([2]))
    tape = buffer.sample().flatten_keys()
    assert {key: value[:, -1].tolist() for key, value in tape.items()} == {
        "observation": [0, 1, 2, 0, 1],
        "action": [30, 31, 0, 30, 31],
        "previous_action": [0, 30, 31, 0, 30],
        "previous_reward": [0, 20, 21, 0, 20],
        "next.reward": [10, 11, 0, 10, 11],
        "next.terminated": [0, 1, 0, 0, 1],
        "is_init": [1, 0, 0, 1, 0],
        "real": [1, 0, 0, 1, 0],
        "valid": [1, 1, 0, 1, 0],
    }


@pytest.mark.parametrize("tapes", [True, False])
def test_wrapping_around_drops_whole_episodes_and_nothing_else(tapes):
    buffer, lengths = TapeBuffer(40, 2, 1, batch_size=3000, tapes=tapes), []
    for count in [1, 2, 1, 3, 20, 1, 1, 4, 2, 2, 5]:  # 20 at once are more than it holds
        new = torch.randint(1, 9, (count,)).tolist()
        buffer.extend(episodes(new, first=len(lengths)))
        lengths += new
        held = [e for e in range(len(lengths)) if sum(n + 1 for n in lengths[e:]) <= 40]
        batch = buffer.sample()
        valid = batch["valid"][:, 0]
        steps = {tuple(row) for row in batch["observation"][valid].tolist()}
        assert steps == {(e, t) for e in held for t in range(lengths[e])}
        following = batch["observation"].roll(-1, 0) if tapes else batch["next", "observation"]
        assert (following - batch["observation"])[valid].unique(dim=0).tolist() == [[0, 1]]
        if tapes:
            assert torch.equal(batch["is_init"][:, 0], batch["observation"][:, 1] == 0)
            assert torch.equal(batch["is_init"][:, 0], ~valid.roll(1))


@pytest.mark.parametrize(("tapes", "shares"), [(True, [1 / 2, 1 / 2]), (False, [1 / 10, 9 / 10])])
def test_tapes_are_uniform_over_episodes_and_transitions_over_steps(tapes, shares):
    buffer = TapeBuffer(100, 2, 1, batch_size=30000, tapes=tapes)
    buffer.extend(episodes([1, 9]))
    batch = buffer.sample()
    drawn = batch["observation"][batch["is_init"][:, 0]] if tapes else batch["observation"]
    assert (drawn[:, 0].long().bincount() / len(drawn)).tolist() == pytest.approx(shares, abs=0.02)


def test_the_default_buffer_fits_8_gb_and_takes_memory_as_it_fills():
    assert 40_000_000 * row_bytes(17, 6) < 5e9
    before = psutil.Process().memory_info().rss
    buffer = TapeBuffer(40_000_000, 2, 1)
    buffer.extend(episodes([1000] * 10))
    buffer.sample()
    assert psutil.Process().memory_info().rss - before < 100e6


def test_no_successor_is_invented_and_no_graph_is_kept():
    steps = episodes([20, 20])
    steps["action"].requires_grad_()
    for joined in (steps[torch.randperm(40)], torch.stack([steps[:5], steps[25:30]])):
        buffer = TapeBuffer(100, 2, 1, batch_size=500, tapes=False)
        buffer.extend(joined)
        batch = buffer.sample()
        change = batch["next", "observation"] - batch["observation"]
        assert change.unique(dim=0).tolist() == [[0, 1]]
        assert not batch["action"].requires_grad


def test_what_does_not_fit_is_refused():
    with pytest.raises(OffbeatError, match="6 rows does not fit a buffer of 5"):
        TapeBuffer(5, 2, 1).extend(episodes([5]))
    with pytest.raises(OffbeatError, match=r"sizes \[1, 2\], not \[2, 1\]"):
        TapeBuffer(5, 1, 2).extend(episodes([2]))
    with pytest.raises(OffbeatError, match="empty"):
        TapeBuffer(5, 1, 2).sample()


@pytest.mark.parametrize("tapes", [True, False])
def test_the_journal_writes_only_new_rows_and_restores_the_last_two_states(tmp_path, tapes, caplog):
    def make():
        return Journal(TapeBuffer(60, 2, 1, batch_size=200, tapes=tapes), tmp_path)

    journal, saved = make(), []
    for turn, count in enumerate([2, 3, 0, 2, 30, 1, 3, 2, 4, 1, 3, 3]):
        if count:
            journal.buffer.extend(
                episodes(torch.randint(1, 9, (count,)).tolist(), first=100 * turn)
            )
        state = journal.state_dict()
        assert not count or state["files"][-1]["rows"] <= 9 * count
        saved = [*saved[-1:], (state, journal.buffer.sample().to_dict())]
        for state, batch in saved:
            restored = make()
            restored.load_state_dict(state)
            assert_close(restored.buffer.sample().to_dict(), batch)
        journal = restored if turn % 3 == 0 else journal
    assert {path.name for path in tmp_path.iterdir()} == {
        file["name"] for state, _ in saved for file in state["files"]
    }
    (tmp_path / state["files"][0]["name"]).write_bytes(b"cut off")
    restored = make()
    restored.load_state_dict(state)
    assert len(restored.buffer.held) == sum(file["rows"] for file in state["files"][1:])
    assert "missing or damaged" in caplog.text


@pytest.mark.parametrize("rows", [1, 7, 60, 64])
def test_every_member_sees_all_rows_in_its_own_order(rows):
    epochs = MemberEpochs(TensorDict(action=torch.arange(rows), batch_size=[rows]), 5, batch_size=8)
    orders = []
    for _ in range(2):
        seen = torch.cat([epochs.sample()["action"] for _ in range(epochs.per_epoch)], dim=1)
        orders += [tuple(order) for order in seen[:, :rows].tolist()]
    assert {tuple(sorted(order)) for order in orders} == {tuple(range(rows))}
    assert rows < 60 or max(Counter(orders).values()) == 1
