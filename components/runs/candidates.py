"""The policies that `offbeat rank` is given, each checked against the data."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.envs.snapshots import PolicySnapshot
from offbeat.components.errors import DataError
from offbeat.components.files import sha256
from offbeat.components.policies.input_shapes import describe_shape, entries
from offbeat.components.policies.policy import POLICY_FILE
from offbeat.components.policies.recurrent_policy import RecurrentPolicy
from offbeat.components.runs.stored_runs import find_runs, open_policy, run_of
from offbeat.components.runs.world_algorithm import WORLD_HASH
from offbeat.components.training.health import divergence_of
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.world.imagined_env import AnyPolicy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A policy to rank, with its observation and action sizes."""

    name: str
    policy: AnyPolicy
    sizes: tuple[int, int]
    run: Path | None = None  # where it was trained, if that is known

    @property
    def has_diverged(self) -> bool:
        return bool(getattr(self.policy, "divergence", None))

    def check_fits(self, dataset: OfflineDataset) -> None:
        """Raise a `DataError` unless the policy's sizes, names and shape match the dataset's."""
        logged = dataset[:1]
        for key, size in zip(("observation", "action"), self.sizes, strict=True):
            names, columns = (
                getattr(item, f"{key}_names", None) for item in (self.policy, dataset)
            )
            if size != logged[key].shape[1]:
                raise DataError(
                    f"{self.name} has {key}s of size {size}, and the data has "
                    f"{logged[key].shape[1]}. Rank policies on data of their own task."
                )
            if names and columns and _normalize_names(names) != _normalize_names(columns):
                raise DataError(
                    f"{self.name} has the {key}s {', '.join(names)}, and the data has "
                    f"{', '.join(columns)}. Give the same columns in the same order, with "
                    f"data.columns.{key}s=[...]."
                )
        trained, given = getattr(self.policy, "observation_shape", None), dataset.observation_shape
        if trained and given and list(entries(trained)) != list(entries(given)):
            raise DataError(
                f"{self.name} observes {describe_shape(trained)}, and the data has "
                f"{describe_shape(given)}. Give the same entries in the same order."
            )

    def notes(self, dataset: OfflineDataset) -> Iterator[str]:
        """Yield caveats about the policy's run: it used other data, or is unfinished."""
        if self.run is None:
            return
        folder = RunFolder(self.run)
        trained_on = folder.settings().get("data.path")
        if trained_on and not str(trained_on).endswith(dataset.source.fingerprint):
            yield f"{self.run} was trained on other data."
        if folder.result() is None:
            yield f"{self.run} is unfinished."

    def may_be_trained_in(self, world_sha256: str) -> bool:
        """Return whether the policy may have been trained in the world model with this hash.

        A NEUBAY policy that was copied out of its run may have been trained in any.
        """
        if self.run is None:
            return isinstance(self.policy, RecurrentPolicy)
        if not (self.run / "world.json").exists():
            return False
        return RunFolder(self.run).settings("world.json").get(WORLD_HASH) == world_sha256


def find_candidates(paths: Sequence[Path], with_snapshots: bool) -> list[Candidate]:
    """Load the policies under `paths`. A duplicate, such as the last snapshot, counts once."""
    distinct: dict[str, tuple[Path, Path]] = {}
    for path in paths:
        for name, file in _files(path.expanduser(), with_snapshots):
            first_seen = distinct.setdefault(digest := sha256(file), (name, file))
            if run_of(file) and not run_of(first_seen[1]):
                distinct[digest] = (name, file)
    if not distinct:
        raise DataError("None of these runs has a policy yet.")
    return [_load(str(name), file) for name, file in distinct.values()]


def _files(path: Path, with_snapshots: bool) -> Iterator[tuple[Path, Path]]:
    if path.is_file():
        yield path, path
        return
    snapshots = [(file, file) for file in sorted(path.glob("policy-*.safetensors"))]
    yield from snapshots
    for run in [] if snapshots else find_runs(path):
        if (run / POLICY_FILE).exists():
            yield run, run / POLICY_FILE
        else:
            diverged = ", as it diverged" if divergence_of(RunFolder(run)) else ""
            log.warning("%s is left out: it has no policy%s.", run, diverged)
        if with_snapshots:
            yield from ((file, file) for file in sorted(run.glob("snapshots/policy-*.safetensors")))


def _load(name: str, file: Path) -> Candidate:
    if file.suffix.lower() in (".npz", ".hdf5", ".h5"):
        snapshot = PolicySnapshot.load(file)
        sizes = (snapshot.observation_size, snapshot.action_size)
        return Candidate(name, _as_policy(snapshot), sizes)
    policy = open_policy(file)
    sizes = (len(policy.scalers.observation_mean), len(policy.scalers.action_low))
    return Candidate(name, policy, sizes, run_of(file))


def _as_policy(snapshot: PolicySnapshot) -> AnyPolicy:
    def act(step: TensorDictBase) -> TensorDictBase:
        action = snapshot(step["observation"].numpy(), rng=None)
        return step.set("action", torch.from_numpy(action).float())

    return act


def _normalize_names(names: Any) -> list[str]:
    return [name.strip().casefold() for name in names]
