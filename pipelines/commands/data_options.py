"""The settings that say how a file is read, for the commands that Hydra does not run."""

from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from offbeat.components.data.readers.layout import Layout
from offbeat.components.errors import SettingError
from offbeat.components.runs.sections import READING, Data
from offbeat.pipelines.launch.free_text import quoted

COLUMNS = "data.columns."
USAGE = f"{COLUMNS}ROLE=NAME, " + ", ".join(f"data.{key}=" for key in READING)


def is_data_option(argument: str) -> bool:
    return "=" in argument and argument.startswith((COLUMNS, *(f"data.{key}=" for key in READING)))


def with_options(data: Data | None, overrides: list[str]) -> Data:
    """Return a run's data settings, or else blank ones, with `overrides` applied."""
    if odd := [text for text in overrides if not is_data_option(text)]:
        raise SettingError(f"After the source, give only {USAGE}, not {odd[0]}.")
    try:
        parsed = OverridesParser.create().parse_overrides(list(map(quoted, overrides)))
    except HydraException as error:
        raise SettingError(
            f"{error}\nQuote odd names twice: \"{COLUMNS}reward='Cost (€)'\""
        ) from None
    given: dict[str, Any] = {one.key_or_group: one.value() for one in parsed}
    columns = {key.removeprefix(COLUMNS): given.pop(key) for key in list(given) if COLUMNS in key}
    Layout.of(columns)  # refuses an unknown role
    data = data or Data(standardize=False)
    answers = {key.removeprefix("data."): _text(answer) for key, answer in given.items()}
    return replace(data, columns=replace(data.columns, **columns), **answers)


def _text(answer: Any) -> Any:
    return None if answer is None else str(answer)
