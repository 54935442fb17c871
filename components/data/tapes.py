"""A replay buffer of whole episodes, sampled as tapes: episodes laid end to end."""

from typing import Any, NoReturn

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer, TensorStorage

from offbeat.components.data.episodes import history_ends
from offbeat.components.data.samplers import TapeSampler, TransitionSampler
from offbeat.components.errors import DataError, SettingError

# After the observation and the action, a row has one number for each of these.
SCALARS = ("reward", "seen_reward", "terminated", "is_init", "real", "valid")


def row_bytes(observation_size: int, action_size: int) -> int:
    return 4 * (observation_size + action_size + len(SCALARS))


class TapeBuffer(ReplayBuffer):
    """A ring buffer of `capacity` rows in main memory, which is committed as rows are written.

    An episode of T steps has T + 1 rows, the last for its final observation. A sample has
    `observation`, `action`, `real`, `valid`, and `reward`, `terminated` under `next`. `valid` is
    false where a row has no step: at an episode's end, and at the end of the tape.

    Args:
        tapes: true gives whole episodes end to end, with `previous_action`, `previous_reward`
            and `is_init`. False gives independent transitions, with `("next", "observation")`.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> buffer = TapeBuffer(1000, observation_size=3, action_size=1, batch_size=512)
        >>> _ = buffer.extend(load_dataset(record("Pendulum-v1", steps=400))[:])
        >>> len(buffer), buffer.sample()["is_init"].nonzero()[:, 0].tolist()
        (402, [0, 201, 402])
    """

    def __init__(
        self,
        capacity: int,
        observation_size: int,
        action_size: int,
        batch_size: int = 2048,
        *,
        tapes: bool = True,
        seed: int = 0,
    ) -> None:
        self.capacity, self._widths = capacity, [observation_size, action_size, *[1] * len(SCALARS)]
        try:
            rows = torch.empty(capacity, sum(self._widths))
        except (RuntimeError, TypeError):  # out of memory, or a size that overflows
            size = capacity * row_bytes(observation_size, action_size) / 1e9
            raise SettingError(
                f"A buffer of {capacity:,} rows needs {size:,.1f} GB of memory, which this machine "
                "cannot grant. Lower rollouts.buffer_rows."
            ) from None
        super().__init__(
            storage=TensorStorage(rows),
            sampler=(TapeSampler if tapes else TransitionSampler)(capacity, seed),
            collate_fn=self._collate_tape if tapes else self._collate_transitions,
            batch_size=batch_size,
        )
        self.empty()

    def extend(self, data: TensorDictBase, *, update_priority: None = None) -> Tensor:
        """Add consecutive episodes, each ending at `("next", "done")` or an observation jump.

        `real` defaults to true. The policy's reward input is `("next", "previous_reward")` if that
        key is present, and otherwise the training reward.
        """
        data = data.reshape(-1).detach().cpu()
        step, next_step, ends = torch.arange(len(data)), data["next"], history_ends(data)
        starts = ends.roll(1)[:, None]
        scalars = {
            "reward": next_step["reward"],
            "seen_reward": next_step.get("previous_reward", next_step["reward"]),
            "terminated": next_step["terminated"],
            "is_init": starts,
            "real": data.get("real", torch.ones_like(starts)),
            "valid": torch.ones_like(starts),
        }
        columns = [data["observation"], data["action"], *(scalars[name] for name in SCALARS)]
        if (widths := [column.shape[1] for column in columns]) != self._widths:
            raise DataError(
                f"The buffer holds observations and actions of sizes {self._widths[:2]}, "
                f"not {widths[:2]}."
            )
        row_index = step + starts[:, 0].cumsum(0) - 1
        rows = torch.zeros(len(data) + int(ends.sum()), sum(widths))
        rows[row_index] = torch.cat([column.float() for column in columns], dim=1)
        rows[row_index[ends] + 1, : widths[0]] = next_step["observation"][ends].float()
        return self.extend_rows(rows)

    def add(self, data: Any) -> NoReturn:
        raise TypeError("A TapeBuffer takes whole episodes, through extend().")

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("A TapeBuffer gives whole episodes, through sample().")

    def _sample(self, batch_size: int) -> Any:
        if not self.held:
            raise DataError("The buffer is empty. Extend it before sampling.")
        return super()._sample(batch_size)

    def extend_rows(self, rows: Tensor) -> Tensor:
        """Add whole episodes as raw rows, in the form that `rows_since` returns."""
        ends = (self._columns(rows)["valid"][:, 0] == 0).nonzero()[:, 0] + 1
        lengths = ends.diff(prepend=ends.new_zeros(1))
        if lengths.max() > self.capacity:
            raise SettingError(
                f"An episode of {lengths.max()} rows does not fit a buffer of {self.capacity}."
            )
        # Write in parts, so that no single write wraps around onto itself.
        index = [super(TapeBuffer, self).extend(part) for part in rows.split(self.capacity)]
        self.sampler.add_episodes(lengths)
        return torch.cat(index)

    @property
    def held(self) -> range:
        """The range of rows that can be sampled, counted from the first row ever written."""
        return range(int(self.sampler.bounds[0]), int(self.sampler.bounds[-1]))

    def rows_since(self, row: int) -> Tensor:
        """Return the raw rows from `row` on that are still held, numbered as in `held`."""
        index = torch.arange(max(row, self.held.start), self.held.stop) % self.capacity
        rows: Tensor = self.storage.get(index)
        return rows

    def _columns(self, rows: Tensor) -> dict[str, Tensor]:
        names = ("observation", "action", *SCALARS)
        return dict(zip(names, rows.split(self._widths, dim=-1), strict=True))

    def _steps(self, columns: dict[str, Tensor]) -> TensorDict:
        return TensorDict(
            observation=columns["observation"].contiguous(),
            action=columns["action"].contiguous(),
            real=columns["real"].bool(),
            valid=columns["valid"].bool(),
            next={
                "reward": columns["reward"].contiguous(),
                "terminated": columns["terminated"].bool(),
            },
            batch_size=[len(columns["valid"])],
        )

    def _collate_tape(self, rows: Tensor) -> TensorDict:
        columns = self._columns(rows)
        tape, is_init = self._steps(columns), columns["is_init"].bool()
        tape["valid"][-1] = False
        for key, source in (("previous_action", "action"), ("previous_reward", "seen_reward")):
            tape[key] = torch.where(is_init, 0, columns[source].roll(1, dims=0))
        return tape.set("is_init", is_init)

    def _collate_transitions(self, pairs: Tensor) -> TensorDict:
        next_observation = self._columns(pairs[:, 1])["observation"].contiguous()
        return self._steps(self._columns(pairs[:, 0])).set(
            ("next", "observation"), next_observation
        )
