"""Choosing the termination rule of imagined episodes, and checking it against the logged flags."""

import logging

from torch import Tensor

from offbeat.components.errors import OffbeatError, SettingError
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.user_code import import_function
from offbeat.components.world.terminal_models import LearnedTermination, TerminalReward
from offbeat.components.world.termination import (
    RULES,
    Agreement,
    Rule,
    require_rule,
    termination_rule,
)

log = logging.getLogger(__name__)


def check_choice(choice: str | None, key: str) -> None:
    """Raise a `SettingError` unless `choice`, the value of the setting `key`, can name a rule."""
    if choice and ":" not in choice and choice not in ("learned", *RULES):
        raise SettingError(
            f"{key} must be learned, FILE.py:FUNCTION or one of {', '.join(RULES)}, not {choice}."
        )


def choose_rule(problem: Problem, choice: str | None) -> Rule | None:
    """Return the chosen rule or else the task's, after logging where it contradicts the data."""
    logged = problem.dataset[:]
    rule: Rule | None = None
    if choice == "learned":
        rule = LearnedTermination(logged)
    elif name := choice or problem.task:
        rule = import_function(name)[0] if choice and ":" in name else termination_rule(name)
    require_rule(rule, logged)
    if rule is not None:
        try:
            agreement = Agreement.measure(rule, logged)
        except OffbeatError:
            raise
        except Exception as error:
            raise SettingError(
                f"The termination rule {choice} fails on a tensor of next observations, of shape "
                f"(rows, {problem.spaces.observation_size}): {type(error).__name__}: {error}"
            ) from None
        _report(agreement, problem, by_design="antmaze" in (choice or problem.task or "").lower())
    return rule


def terminal_reward(problem: Problem) -> TerminalReward | None:
    """Return a model of terminal steps' rewards if the world model cannot see those steps.

    Benchmark datasets get none, as in the NEUBAY paper.
    """
    next_step = problem.dataset[:]["next"]
    unseen = (next_step["terminated"] & ~next_step["observed"]).any()
    return TerminalReward(problem.dataset[:]) if unseen and not problem.is_benchmark else None


def _report(agreement: Agreement, problem: Problem, by_design: bool) -> None:
    def first_row(indices: Tensor) -> str:
        return f" (first at row {problem.dataset.source_rows[indices[0]]})" if len(indices) else ""

    missed, spurious = agreement.missed, agreement.spurious
    if len(missed) or len(spurious):
        log.warning(
            "The termination rule disagrees with the logged flags: it misses %s of %s terminal "
            "rows%s, and fires on %s others%s.%s",
            f"{len(missed):,}",
            f"{agreement.terminal:,}",
            first_row(missed),
            f"{len(spurious):,}",
            first_row(spurious),
            " AntMaze's is meant to, since the true goal is hidden." if by_design else "",
        )
    if agreement.unchecked:
        log.warning(
            "The termination rule cannot be checked on %s terminal rows that have no successor.",
            f"{agreement.unchecked:,}",
        )
