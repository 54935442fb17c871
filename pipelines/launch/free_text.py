"""Settings that hold free text, such as a formula, which Hydra's grammar would take for its own."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

FREE_TEXT = ("data.reward", "data.time_format", "data.path")


def quoted(argument: str) -> str:
    """Return a command's argument, with quotes around free text that Hydra cannot read.

    Example:
        >>> print(quoted("data.reward=-abs(next_temp - 60)"), quoted("data.reward=-cost,profit"))
        data.reward='-abs(next_temp - 60)' data.reward=-cost,profit
    """
    key, _, text = argument.partition("=")
    if key in FREE_TEXT and not text.startswith(("[", "'", '"')):
        try:
            OverridesParser.create().parse_overrides([argument])
        except HydraException:
            return f"{key}={QuotedString(text, Quote.single).with_quotes()}"
    return argument
