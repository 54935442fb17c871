"""Logs whose episodes cannot be imagined, because it is unknown how long they last."""

import torch
from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends, steps_since
from offbeat.components.envs.termination import Agreement, Rule
from offbeat.components.modules.terminals import LearnedTermination

MAY_MISJUDGE = 0.25  # the share of logged episodes that a rule may end wrongly
EARLY = 0.9  # of an episode's length: firing before this ends it wrongly


def doubt_about_episodes(transitions: TensorDictBase, rule: Rule | None) -> str | None:
    """Why imagined returns could not be set beside the logged ones, if they could not.

    Example:
        >>> from offbeat.components import load_dataset, record, termination_rule
        >>> logged = load_dataset(record("hopper-random-v2", steps=300))[:]
        >>> doubt_about_episodes(logged, termination_rule("hopper"))
        >>> doubt_about_episodes(logged, termination_rule("never"))[:25]
        'the termination rule ends'
    """
    ends, terminated = history_ends(transitions), transitions["next", "terminated"][:, 0]
    age, episode = steps_since(ends.roll(1)), ends.roll(1).cumsum(0) - 1
    lengths = age[ends] + 1
    if ((lengths == 1) & ~terminated[ends]).double().mean() > 0.5:
        return (
            "most logged episodes are cut off after one step, so no return shows what an action "
            "leads to. If the rows are out of order, name the episode and step columns."
        )
    if rule is None:
        return None
    if isinstance(rule, LearnedTermination):  # which may know its own terminal rows by heart
        half = transitions[(terminated.cumsum(0) - terminated.long()) % 2 == 0]
        rule = rule if half["next", "terminated"].all() else LearnedTermination(half)
    agreement = Agreement.measure(rule, transitions)
    fired = agreement.spurious
    early = fired[age[fired] + 2 < EARLY * lengths[episode[fired]]]
    wrong = len(episode[torch.cat([agreement.missed, early])].unique()) / len(lengths)
    if wrong <= MAY_MISJUDGE:
        return None
    return (
        f"the termination rule ends {wrong:.0%} of the logged episodes wrongly. Give the true "
        "rule, or mark episodes that only ran out of time as truncated."
    )
