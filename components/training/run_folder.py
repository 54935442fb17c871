"""The folder of one run: its lock, settings, policies and result."""

import json
import logging
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from offbeat.components.errors import DamageError, OffbeatError, SettingError
from offbeat.components.files import check_version, verified, with_checksum, write_atomic
from offbeat.components.policies.policy import POLICY_FILE, SavablePolicy

FORMAT_VERSION = 1
SETTINGS_FILE = "run.json"

log = logging.getLogger(__name__)


class RunFolder:
    """A run's folder. As a context manager, it locks the folder against other processes.

    Example:
        >>> with RunFolder("runs/mine") as folder:  # doctest: +SKIP
        ...     folder.bind({"gamma": 0.99})  # a later run with another gamma is refused
        ...     OfflineTrainer(stepper, batches, updates=1000, folder=folder).train()
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"
        self._settings, self._result = self.path / SETTINGS_FILE, self.path / "result.json"
        self._lock = FileLock(self.path / ".lock")

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._settings.exists() and self.has_trained and (self.path / ".lock").exists():
            _read(self._settings)  # raises the error for a missing file
        if not self._settings.exists() and any(self.path.glob("[!.]*")):
            raise OffbeatError(
                f"{self.path} has files in it and is not a run's folder. Choose an empty run_dir."
            )
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OffbeatError(
                f"Another process is using {self.path}. Wait for it, or choose another seed or "
                "run_dir."
            ) from None
        if not self._settings.exists():
            _write(self._settings, {"settings": {}})
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def has_trained(self) -> bool:
        trained = ("*.safetensors", "snapshots/*.safetensors", "checkpoints/checkpoint-*")
        return any(any(self.path.glob(pattern)) for pattern in trained)

    def bind(
        self,
        settings: Mapping[str, Any],
        name: str = SETTINGS_FILE,
        *,
        may_change: Collection[str] = (),
        command: Mapping[str, Any] | None = None,
    ) -> None:
        """Record the settings that affect learning. Raise if the run was trained with others.

        Args:
            may_change: keys that are recorded as they were at the start, and are not compared.
            command: the command that started the run, recorded beside its settings.
        """
        settings = json.loads(json.dumps(settings))
        if not self.has_trained:
            _write(self.path / name, {"settings": settings, "command": command})
            self._result.unlink(missing_ok=True)  # of a run that diverged before it saved anything
            return
        recorded = self.settings(name)
        changes = [
            f"  {key} was {recorded.get(key)} and is now {settings.get(key)}"
            for key in sorted(recorded.keys() | settings.keys())
            if recorded.get(key) != settings.get(key) and key not in may_change
        ]
        if changes:
            lines = [f"{self.path} was trained with other settings:", *changes]
            raise SettingError("\n".join([*lines, "Restore them, or choose another run_dir."]))

    def remember(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the values stored as `name`, calling `measure` anew until the run has trained."""
        if not (self.has_trained and self.read_if_whole(name)):
            self.write(name, measure())
        return self.read(name) or {}

    def read(self, name: str) -> dict[str, Any] | None:
        """Return the values that `write` stored as `name`, or None if there are none."""
        return _read(self.path / name)["values"] if (self.path / name).exists() else None

    def read_if_whole(self, name: str) -> dict[str, Any] | None:
        """Read values that can be recomputed, treating a damaged file as missing."""
        try:
            return self.read(name)
        except DamageError:
            log.warning("%s is damaged, and will be written anew.", self.path / name)
            return None

    def write(self, name: str, values: Mapping[str, Any]) -> None:
        """Store `values` in the JSON file `name`, with a version and a checksum."""
        _write(self.path / name, {"values": values})

    def command(self) -> dict[str, Any] | None:
        """Return the command that `bind` recorded. A run from before 0.4 has none."""
        return _read(self._settings).get("command")

    def settings(self, name: str = SETTINGS_FILE) -> dict[str, Any]:
        """Return the settings that `bind` recorded."""
        settings: dict[str, Any] = _read(self.path / name)["settings"]
        return settings

    def save_policy(self, policy: SavablePolicy, updates: int) -> None:
        """Save the run's current policy, and a snapshot that later saves do not replace."""
        self.snapshots.mkdir(exist_ok=True)
        policy.save(self.path / POLICY_FILE)
        if not self.snapshot(updates).exists():
            write_atomic(self.snapshot(updates), (self.path / POLICY_FILE).read_bytes())

    def snapshot(self, updates: int) -> Path:
        """Return the path of the policy saved after `updates` updates."""
        return self.snapshots / f"policy-{updates:09d}.safetensors"

    def result(self) -> dict[str, Any] | None:
        """Return the content of `result.json`, which a run has once it finishes or diverges."""
        return _read(self._result) if self._result.exists() else None

    def result_if_whole(self) -> dict[str, Any] | None:
        """Return the result, deleting a damaged file so that the run can write it again."""
        try:
            return self.result()
        except DamageError:
            log.warning("%s is damaged, and will be written anew.", self._result)
            self._result.unlink()
            return None

    def write_result(self, result: Mapping[str, Any]) -> None:
        _write(self._result, result)

    def reopen(self) -> None:
        """Move the result into `snapshots`, so that `result.json` never describes an old policy."""
        if result := self.result_if_whole():
            self.snapshots.mkdir(exist_ok=True)
            self._result.replace(self.snapshots / f"result-{result['updates']:09d}.json")


def _write(path: Path, content: Mapping[str, Any]) -> None:
    stored = with_checksum({"format": FORMAT_VERSION, **content})
    write_atomic(path, json.dumps(stored, indent=2) + "\n")


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise DamageError(f"{path} is missing. Restore it from a copy.")
    try:
        content = verified(json.loads(path.read_bytes()))
        version = content["format"]
        if len(content) == 1:
            raise ValueError("it holds nothing but its version")
    except (ValueError, KeyError, TypeError) as error:
        is_recomputable = path.name not in (SETTINGS_FILE, "world.json")
        fix = ", or run its training command again" if is_recomputable else ""
        raise DamageError(f"{path} is damaged ({error}). Restore it from a copy{fix}.") from None
    check_version(path, version, FORMAT_VERSION)
    return content
