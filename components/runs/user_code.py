"""Importing the code that a user names in a command. Names from stored files never come here."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from offbeat.components.data import MINARI
from offbeat.components.errors import SettingError
from offbeat.components.files import sha256


def import_simulator(name: str) -> str:
    """Return the id in `module:Plant-v0` or `file.py:Plant-v0`, once an import registers it."""
    module, _, simulator = name.rpartition(":")
    if not module or name.startswith(MINARI):
        return name
    _import(module)
    return simulator


def simulator_sha256(name: str | None) -> str | None:
    """Return the hash of the file that `import_simulator` imports. Two may register one id."""
    module = (name or "").rpartition(":")[0]
    if not module or str(name).startswith(MINARI):
        return None
    file = _import(module).__file__
    return sha256(Path(file)) if file else None


def import_function(name: str) -> tuple[Callable[..., Any], Path]:
    """Return the function or class in `module:name` or `file.py:name`, and its file."""
    where, _, attribute = name.rpartition(":")
    module = _import(where)
    if not callable(function := getattr(module, attribute, None)):
        raise SettingError(f"{where} has no function or class {attribute}.")
    return function, Path(str(module.__file__))


def _import(name: str) -> ModuleType:
    file = Path(name).expanduser().resolve() if name.endswith(".py") else None
    if file and not file.is_file():
        raise SettingError(f"{name}: there is no such file.")
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(file.stem if file else name)
    except Exception as error:
        raise SettingError(
            f"{name} cannot be imported ({type(error).__name__}: {error})."
        ) from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise SettingError(f"Another module has the name of {name}. Rename your file.")
    return module
