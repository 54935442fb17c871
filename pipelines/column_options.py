"""`data.columns.ROLE=NAME`, for the commands that Hydra does not run."""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from offbeat.components.errors import SettingError

PREFIX = "data.columns."


def parse_columns(overrides: list[str]) -> dict[str, Any]:
    if odd := [text for text in overrides if not (text.startswith(PREFIX) and "=" in text)]:
        raise SettingError(f"After the source, give only {PREFIX}ROLE=NAME, not {odd[0]}.")
    try:
        parsed = OverridesParser.create().parse_overrides(overrides)
    except HydraException as error:
        raise SettingError(
            f"{error}\nQuote odd names twice: \"{PREFIX}reward='Cost (€)'\""
        ) from None
    return {one.key_or_group.removeprefix(PREFIX): one.value() for one in parsed}
