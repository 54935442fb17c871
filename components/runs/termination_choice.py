"""How NEUBAY's imagined episodes end: the step limit, and the termination rule that was chosen."""

import logging

from torch import Tensor

from offbeat.components import Agreement, LearnedTermination, termination_rule
from offbeat.components.world.termination import RULES, Rule, require_rule
from offbeat.components.errors import OffbeatError, SettingError
from offbeat.components.files import sha256
from offbeat.components.world.terminal_models import TerminalReward
from offbeat.pipelines.neubay_settings import NEUBAYSettings
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.user_code import import_function

log = logging.getLogger("offbeat.pipelines")


def step_limit(problem: Problem, settings: NEUBAYSettings) -> int:
    """With no simulator to say, as long as the longest logged episode, if a tape can hold that."""
    given = settings.rollouts.step_limit or problem.spaces.step_limit
    return given or min(problem.longest_episode, max(1, settings.train.batch_size - 1))


def check_choice(choice: str | None, key: str) -> None:
    if choice and ":" not in choice and choice not in ("learned", *RULES):
        raise SettingError(
            f"{key} must be learned, FILE.py:FUNCTION or one of {', '.join(RULES)}, not {choice}."
        )


def own_rule(settings: NEUBAYSettings) -> dict[str, str]:
    """Like the data, a user's rule counts by its file's content."""
    choice = settings.rollouts.termination
    check_choice(choice, "rollouts.termination")
    if choice is None or ":" not in choice:
        return {}
    name, digest = choice.rpartition(":")[2], sha256(import_function(choice)[1])
    return {"rollouts.termination": f"{name} in a file with SHA-256 {digest}"}


def choose_rule(problem: Problem, choice: str | None) -> Rule | None:
    """The chosen rule or else the task's, after saying where it disagrees with the logged flags."""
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
    """Needed where the world model sees no terminal row. The paper does without."""
    following = problem.dataset[:]["next"]
    unseen = (following["terminated"] & ~following["observed"]).any()
    return TerminalReward(problem.dataset[:]) if unseen and not problem.is_benchmark else None


def _report(agreement: Agreement, problem: Problem, by_design: bool) -> None:
    def first(indices: Tensor) -> str:
        return f" (first at row {problem.dataset.source_rows[indices[0]]})" if len(indices) else ""

    missed, spurious = agreement.missed, agreement.spurious
    if len(missed) or len(spurious):
        log.warning(
            "The termination rule disagrees with the logged flags: it misses %s of %s terminal "
            "rows%s, and fires on %s others%s.%s",
            f"{len(missed):,}",
            f"{agreement.terminal:,}",
            first(missed),
            f"{len(spurious):,}",
            first(spurious),
            " AntMaze's is meant to, since the true goal is hidden." * by_design,
        )
    if agreement.unchecked:
        log.warning(
            "The termination rule cannot be checked on %s terminal rows that have no successor.",
            f"{agreement.unchecked:,}",
        )
