"""Finding the runs under a folder, and reading their settings and policies."""

import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from offbeat.components.errors import DamageError, DataError
from offbeat.components.files import write_atomic
from offbeat.components.policies.policy import POLICY_FILE
from offbeat.components.policies.policy_file import load_policy
from offbeat.components.policies.scalers import Scalers
from offbeat.components.runs.sections import Columns, Data
from offbeat.components.training.health import HEALTH_FILE, divergence_of, warnings_of
from offbeat.components.training.run_folder import SETTINGS_FILE, RunFolder

CONTEXT_FILE = "context.json"

log = logging.getLogger(__name__)


def find_runs(folder: Path) -> list[Path]:
    """Return `folder` if it is a run's, and every run's folder below it."""
    if not folder.is_dir():
        raise DataError(f"{folder}: there is no such folder or file.")
    if not (runs := list(_walk(folder, set()))):
        raise DataError(f"There is no run in {folder} or below it.")
    return runs


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # a link that leads back
        return
    seen.add(folder.resolve())
    if is_run := (folder / SETTINGS_FILE).is_file():
        yield folder
    for inner in sorted(folder.glob("[!.]*")):
        if inner.is_dir() and os.access(inner, os.R_OK) and not (is_run and inner.name == "world"):
            yield from _walk(inner, seen)


def write_config(run: Path, config: dict[str, Any]) -> None:
    """Write `config.yaml`, under a comment that holds its checksum."""
    settings = yaml.safe_dump(config, sort_keys=False).encode()
    write_atomic(run / "config.yaml", _checksum_line(settings) + b"\n" + settings)


def _checksum_line(settings: bytes) -> bytes:
    return f"# A record of the run's settings, with CRC-32 {zlib.crc32(settings)}".encode()


def read_config(run: Path) -> dict[str, Any] | None:
    """Return the content of `config.yaml`. Only a run of `train` has one, once it has begun."""
    if not (run / "config.yaml").is_file():
        return None
    with _damage_to(run / "config.yaml"):
        stored = (run / "config.yaml").read_bytes()
        heading, _, settings = stored.partition(b"\n")
        if heading.startswith(b"#") and heading != _checksum_line(settings):
            raise ValueError("it does not match its checksum")
        config: dict[str, Any] = yaml.safe_load(stored)
        if missing := {"data", "train", "eval"} - config.keys():
            raise KeyError(min(missing))
    return config


def stored_config(run: Path) -> dict[str, Any] | None:
    """Return `read_config` with its `data` typed."""
    if (config := read_config(run)) is None:
        return None
    with _damage_to(run / "config.yaml"):
        columns = Columns(**config["data"].get("columns", {}))
        return config | {"data": Data(**config["data"] | {"columns": columns})}


@contextmanager
def _damage_to(path: Path) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise DamageError(
            f"{path} is damaged ({cause}). Run its training command again to write it anew."
        ) from None


def run_of(policy_file: Path) -> Path | None:
    """Return the run that wrote a policy file, going by the names that a run gives its policies."""
    folder = policy_file.resolve().parent
    is_snapshot = folder.name == "snapshots"
    run = folder.parent if is_snapshot else folder
    is_runs_own = is_snapshot or policy_file.name == POLICY_FILE
    return run if is_runs_own and (run / SETTINGS_FILE).exists() else None


def open_policy(path: Path) -> Any:
    """Load a policy for a command, and repeat whatever went wrong in its training."""
    path = path.expanduser()
    file = path / POLICY_FILE if path.is_dir() else path
    run = run_of(file)
    runs_divergence = divergence_of(RunFolder(run)) if run else None
    if runs_divergence and not file.exists():
        raise DataError(f"{path} has no policy, as it diverged. {runs_divergence}")
    policy = load_policy(path)
    if file.name == POLICY_FILE:  # which cannot say so itself if it is from before 0.4
        policy.divergence = policy.divergence or runs_divergence
    if policy.divergence:
        log.warning("Warning: %s diverged. %s Do not rely on it.", path, policy.divergence)
    elif runs_divergence:
        log.warning("Warning: %s is from a run that later diverged. %s", path, runs_divergence)
    elif run and warnings_of(RunFolder(run)):
        log.warning("%s gave a warning as it trained, which its %s repeats.", run, HEALTH_FILE)
    return policy


def first_whole_policy(policy_files: list[Path]) -> Any:
    """Return the policy in the first of these files that loads, or None."""
    for file in policy_files:
        with suppress(DataError):
            return load_policy(file)
    return None


def stored_scalers(folder: RunFolder) -> Scalers | None:
    """Return the units that a run began with, from its policy or else from a snapshot."""
    snapshots = sorted(folder.snapshots.glob("policy-*.safetensors"), reverse=True)
    policy = first_whole_policy([folder.path / POLICY_FILE, *snapshots])
    return None if policy is None else policy.scalers
