"""Choose a policy from imagined returns, or conclude that the data cannot tell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from offbeat.components.analysis.ranking.imagined_returns import ImaginedReturn

MAY_LEAVE = 0.25  # the share of its episodes in which a recommended policy may leave the data


@dataclass(frozen=True)
class Ranking:
    """Policies in order of estimated return, and the recommended one, if any.

    A policy is recommended only if it stays within the data, and beats the logged return under
    every ensemble member.

    Example:
        >>> steady = ImaginedReturn(5.0, 5.0, [4.0, 6.0], [4.0, 6.0], leaves=0.0, leaves_after=None)
        >>> wild = ImaginedReturn(9.0, 15.0, [1.0, 1.0], [20.0, 20.0], leaves=1.0, leaves_after=3)
        >>> ranking = Ranking.of({"steady": steady, "wild": wild}, logged_return=2.0)
        >>> ranking.order, ranking.choice, ranking.rivals
        (['wild', 'steady'], 'steady', ['wild'])
    """

    order: list[str]  # by estimate, best first
    choice: str | None
    rivals: list[str]  # the policies that the choice does not beat under every member
    verdict: str

    @classmethod
    def of(
        cls,
        returns: Mapping[str, ImaginedReturn],
        logged_return: float,
        at_home: Collection[str] = (),
        doubt: str | None = None,
        diverged: Collection[str] = (),
    ) -> Self:
        """Rank policies by their imagined returns.

        Policies in `at_home` were trained in this ensemble and may exploit it, so they are never
        chosen. Nor are those that `diverged` in training. A `doubt`, such as one from
        `doubt_about_episodes`, rules out any choice.
        """
        order = sorted(returns, key=lambda name: -returns[name].estimate)
        if doubt:
            return cls(order, None, [], f"Cannot tell: {doubt}")
        not_diverged = [name for name in order if name not in diverged]
        within_data = [name for name in not_diverged if returns[name].leaves <= MAY_LEAVE]
        better = [name for name in within_data if returns[name].low > logged_return]
        if choice := next((name for name in better if name not in at_home), None):
            others = (name for name in order if name != choice)
            rivals = [name for name in others if not _beats(returns[choice], returns[name])]
            return cls(order, choice, rivals, _recommendation(choice, rivals, len(order) - 1))
        if not not_diverged:
            verdict = "Choose none: every one of these policies diverged in training."
        elif all(returns[name].high < logged_return for name in not_diverged):
            verdict = "Choose none: under every member, the logged behaviour does better."
        elif better:
            verdict = (
                "Cannot tell: what beats the logged behaviour may have been trained in this world "
                "model, and may exploit it. Rank with another."
            )
        elif within_data:
            verdict = (
                "Cannot tell: no policy that keeps to the data beats the logged behaviour under "
                "every member."
            )
        else:
            verdict = "Cannot tell: every policy leaves the data, so the order is only a guess."
        return cls(order, None, [], verdict)


def _beats(one: ImaginedReturn, other: ImaginedReturn) -> bool:
    """Return whether `one`'s lower bound exceeds `other`'s upper bound under every member."""
    return all(low > high for low, high in zip(one.member_low, other.member_high, strict=True))


def _recommendation(choice: str, rivals: list[str], others: int) -> str:
    verdict = f"Choose {choice}: it keeps to the data, and beats the logged behaviour"
    if not rivals:
        return f"{verdict}{' and every other policy' if others else ''} under every member."
    named = ", ".join(rivals[:3]) + (f" and {len(rivals) - 3} more" if len(rivals) > 3 else "")
    return f"{verdict} under every member. The data cannot tell whether it beats {named}."
