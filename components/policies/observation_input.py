"""Turn an observation, as a caller gives it, into the flat vector that a policy's network reads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.data.log import format_items
from offbeat.components.data.shapes import Shape
from offbeat.components.data.switch_words import NUMBERS
from offbeat.components.errors import DataError
from offbeat.components.policies.input_shapes import KeyPath, describe_shape, entries, entry_name


@dataclass(slots=True)
class ObservationInput:
    """The forms in which a policy takes an observation: flat, in `shape`, or by `names`.

    Args:
        like: a vector with the flat observation's length, dtype and device.
        shape: one observation's shape in the training data, if that was not a vector.
        names: the columns, if the training data was a table.

    Example:
        >>> taken = ObservationInput(torch.zeros(3), shape={"level": (2,), "flow": ()})
        >>> taken.flatten({"flow": 5, "level": [1, 2]})
        tensor([1., 2., 5.])
    """

    like: Tensor
    shape: Shape | None = None
    names: Sequence[str] | None = None

    def flatten(self, given: Any, batch_dims: int | None = None) -> Tensor:
        """Return one observation or a batch as vectors [..., S], still in the user's units.

        Args:
            batch_dims: how many leading dimensions are the batch's, if the caller knows.
        """
        given = _by_place(given, self.shape)
        if isinstance(given, tuple) and given and isinstance(given[-1], Mapping):
            raise self._refusal(
                "It was given a tuple like Gymnasium's (observation, info). Pass its first item, "
                "as in: observation, info = env.reset()"
            )
        if hasattr(given, "keys"):  # a dictionary, a TensorDict, or a pandas row or frame
            if isinstance(self.shape, dict) and not self._is_table_row(given):
                return self._join(self._entries(given, self.shape))
            if self.names:
                return self._join(self._columns(given, self.names))
            if any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
                raise self._refusal("It was given named values, and its data had no names.")
        return self._flatten_array(self._numbers(given), batch_dims)

    def from_step(self, step: TensorDictBase) -> Tensor:
        """Return the vectors of a TensorDict's `observation`.

        TorchRL's Gymnasium wrapper puts a dictionary's entries at the top of the TensorDict, so
        they are found there too. One of them may itself be named `observation`.
        """
        if isinstance(self.shape, dict) and all(key in step for key in self.shape):
            inner = step.get("observation", None)
            is_part = isinstance(inner, Tensor) and inner.shape[-1:] != self.like.shape
            if inner is None or (is_part and "observation" in self.shape):
                return self.flatten(step.select(*self.shape))
        return self.flatten(step["observation"], step.ndim)

    def name_at(self, index: int) -> str | None:
        """Return the column or the dictionary's entry at this index of the flat vector."""
        if self.names:
            return self.names[index]
        for path, sizes in entries(self.shape) if isinstance(self.shape, dict) else ():
            if (index := index - math.prod(sizes)) < 0:
                return entry_name(path)
        return None

    def _flatten_array(self, values: Tensor, batch_dims: int | None) -> Tensor:
        is_flat = values.shape[-1:] == self.like.shape
        if isinstance(self.shape, tuple):
            batch = _batch_shape(values, self.shape)
            # Both forms may fit: (1,) is a flat vector, or a batch of one number. Take the form
            # with the caller's batch dimensions, or else the one with fewer.
            if batch is not None and is_flat:
                wanted = batch_dims or 0
                is_flat = abs(values.ndim - 1 - wanted) <= abs(len(batch) - wanted)
            if batch is not None and not is_flat:
                return values.reshape(*batch, len(self.like))
        if is_flat:
            return values
        if values.ndim == 0 and len(self.like) == 1:
            return values.reshape(1)
        raise DataError(f"The policy takes {self._expected()}, not {tuple(values.shape)}.")

    def _entries(
        self, given: Any, shape: Shape, path: KeyPath = ()
    ) -> list[tuple[str, Tensor, tuple[int, ...]]]:
        """Return the name, the values and the expected shape of each array in a dictionary."""
        if not isinstance(shape, dict):
            return [(entry_name(path), self._numbers(given, entry_name(path)), shape)]
        if isinstance(given, tuple) and _has_places(shape, len(given)):
            given = dict(zip(shape, given, strict=True))
        if not hasattr(given, "keys"):
            raise self._refusal(f"The entry '{entry_name(path)}' is not a dictionary.")
        keys = list(given.keys())
        faults = [f"lacks '{entry_name((*path, key))}'" for key in shape if key not in keys]
        faults += [f"also has '{entry_name((*path, key))}'" for key in keys if key not in shape]
        if faults:
            raise self._refusal(f"This dictionary {format_items(faults)}.")
        return [
            entry
            for key, inner in shape.items()
            for entry in self._entries(given[key], inner, (*path, key))
        ]

    def _is_table_row(self, given: Any) -> bool:
        """Data may have had both columns and a shape. The first column tells which was given."""
        return any(
            name in given or name.removesuffix("_0") in given for name in (self.names or [])[:1]
        )

    def _columns(
        self, given: Any, names: Sequence[str]
    ) -> list[tuple[str, Tensor, tuple[int, ...]]]:
        """Return a table's columns as `_entries` does. Other columns are ignored."""
        columns: list[tuple[str, Tensor, tuple[int, ...]]] = []
        place = 0
        while place < len(names):
            name, count = names[place], 1
            sizes: tuple[int, ...] = ()
            if name not in given:
                # In a table, a column of vectors, `obs`, stands for obs_0, obs_1 and so on.
                name = name.removesuffix("_0")
                if name not in given:
                    raise DataError(
                        f"The policy needs the column '{names[place]}'. It reads "
                        f"{format_items(names)}."
                    )
                while f"{name}_{count}" in names[place + count : place + count + 1]:
                    count += 1
                sizes = self.shape if isinstance(self.shape, tuple) else (count,)
            columns.append((name, self._numbers(_switches_as_numbers(given[name]), name), sizes))
            place += count
        return columns

    def _join(self, parts: list[tuple[str, Tensor, tuple[int, ...]]]) -> Tensor:
        """Flatten and join arrays, which must all have the first one's batch dimensions."""
        first_name, batch = parts[0][0], _batch_shape(*parts[0][1:])
        vectors = []
        for name, values, sizes in parts:
            its_batch = _batch_shape(values, sizes)
            if its_batch is None:
                raise self._refusal(f"'{name}' has the shape {tuple(values.shape)}, not {sizes}.")
            if its_batch != batch:
                raise self._refusal(
                    f"'{first_name}' has the shape {tuple(parts[0][1].shape)} and '{name}' has "
                    f"{tuple(values.shape)}, so they are neither one observation nor one batch."
                )
            vectors.append(values.reshape(*its_batch, math.prod(sizes)))
        return torch.cat(vectors, dim=-1)

    def _numbers(self, given: Any, name: str | None = None) -> Tensor:
        """Return anything that holds an array of numbers as a tensor."""
        values = given
        if not _needs_no_copy(given):
            try:
                # A pandas column of vectors only becomes an array by way of a list.
                has_objects = getattr(given, "dtype", None) == np.object_
                values = np.array(given.tolist() if has_objects else given, dtype=float)
            except (TypeError, ValueError, RuntimeError) as error:
                what = f"'{name}'" if name else f"The {type(given).__name__} that it was given"
                raise self._refusal(f"{what} is not an array of numbers ({error}).") from None
        return torch.as_tensor(values, dtype=self.like.dtype, device=self.like.device)

    def _expected(self) -> str:
        flat = f"observations of shape (..., {len(self.like)})"
        if self.shape is not None:
            return f"{describe_shape(self.shape)}, a batch of those, or flat {flat}"
        return f"the columns {format_items(self.names)} by name, or {flat}" if self.names else flat

    def _refusal(self, fault: str) -> DataError:
        return DataError(f"The policy takes {self._expected()}. {fault}")


def _switches_as_numbers(cells: Any) -> Any:
    """Return a table's cell or column with 1 and 0 for ON and OFF, as it was trained on."""
    if isinstance(cells, str):
        return NUMBERS.get(cells.strip().lower(), cells)
    is_text = getattr(getattr(cells, "dtype", None), "kind", "") in ("O", "U")
    if isinstance(cells, list) or (is_text and np.ndim(cells)):
        return list(map(_switches_as_numbers, cells))
    return cells


def _needs_no_copy(given: Any) -> bool:
    """Return whether PyTorch takes this as it is. It refuses reversed and read-only arrays."""
    if not isinstance(given, np.ndarray):
        return isinstance(given, Tensor)
    is_float = given.dtype == np.float32 or given.dtype == np.float64
    return is_float and given.flags.writeable and min(given.strides, default=0) >= 0


def _has_places(shape: dict[str, Shape], count: int) -> bool:
    """Return whether a shape is that of a Gymnasium `Tuple`, whose keys are "0", "1" and so on."""
    return list(shape) == [str(place) for place in range(count)]


def _by_place(given: Any, shape: Shape | None) -> Any:
    """Return a `Tuple` space's observation as a dictionary, and anything else as it is."""
    if not (
        isinstance(given, tuple) and isinstance(shape, dict) and _has_places(shape, len(given))
    ):
        return given
    is_flat = all(map(np.isscalar, given))
    has_info = isinstance(given[-1], Mapping) and not isinstance(shape[str(len(given) - 1)], dict)
    return given if is_flat or has_info else dict(zip(shape, given, strict=True))


def _batch_shape(values: Tensor, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the dimensions of `values` before `sizes`, or None if it does not end in them."""
    split = values.ndim - len(sizes)
    return tuple(values.shape[:split]) if split >= 0 and values.shape[split:] == sizes else None
