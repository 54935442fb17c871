"""A user's answers to the questions that a dataset raises."""

from dataclasses import dataclass

from offbeat.components.errors import SettingError

ANSWERS = {"last_rows": ("terminated", "truncated"), "outliers": ("keep", "cut")}


@dataclass(frozen=True)
class Repairs:
    """The arguments of `load_dataset` by these names. None leaves the question open."""

    last_rows: str | None = None
    outliers: str | None = None

    def __post_init__(self) -> None:
        for key, answers in ANSWERS.items():
            if (answer := getattr(self, key)) not in (None, *answers):
                raise SettingError(f"data.{key} must be {' or '.join(answers)}, not {answer}.")
