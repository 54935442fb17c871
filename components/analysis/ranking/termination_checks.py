"""Logs whose episodes cannot be imagined, because it is unknown how long they last."""

import torch
from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends, steps_since
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.terminal_models import LearnedTermination
from offbeat.components.world.termination import Agreement, Rule, judge

MAY_MISS = 0.5  # the share of logged terminations that a rule may miss
MAY_CUT = 0.25  # the share of logged episodes that it may end early
EARLY = 0.9  # of an episode's length
CHECKED, DRAWS = 1000, 20  # terminal rows, and imagined successors for one that has none


def doubt_about_episodes(
    transitions: TensorDictBase, rule: Rule | None, world: WorldEnsemble
) -> str | None:
    """Why imagined returns could not be set beside the logged ones, if they could not.

    Example:
        >>> from offbeat.components import load_dataset, record, termination_rule
        >>> logged = load_dataset(record("hopper-random-v2", steps=300))[:]
        >>> world = WorldEnsemble(2, 11, 3)
        >>> doubt_about_episodes(logged, termination_rule("hopper"), world)
        >>> doubt_about_episodes(logged, termination_rule("never"), world)[:32]
        'the termination rule misses 100%'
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
    advice = "Give the true rule, or mark episodes that only ran out of time as truncated."
    if (missed := _missed(transitions, rule, world)) > MAY_MISS:
        return f"the termination rule misses {missed:.0%} of the terminations in a check. {advice}"
    fired = Agreement.measure(rule, transitions).spurious
    early = fired[age[fired] + 2 < EARLY * lengths[episode[fired]]]
    if (cut := len(episode[early].unique()) / len(lengths)) > MAY_CUT:
        return f"the termination rule ends {cut:.0%} of the logged episodes early. {advice}"
    return None


@torch.no_grad()
def _missed(transitions: TensorDictBase, rule: Rule, world: WorldEnsemble) -> float:
    """A learned rule may know its rows by heart, so every other termination is kept from a twin."""
    terminated = transitions["next", "terminated"][:, 0]
    if not terminated.any():
        return 0.0
    if isinstance(rule, LearnedTermination):
        is_held_out = (terminated.cumsum(0) - terminated.long()) % 2 == 1
        held_out, rest = transitions[terminated & is_held_out], transitions[~is_held_out]
        if not len(held_out) or rest["next", "terminated"].all():
            return 1.0
        with torch.enable_grad():
            twin = LearnedTermination(rest)
        return 1 - judge(twin, held_out).double().mean().item()

    rows = transitions[terminated][:: int(terminated.sum()) // CHECKED + 1]
    caught, has_successor = judge(rule, rows), rows.get(("next", "observed"), None)
    if has_successor is not None and not has_successor.all():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for draw in range(DRAWS):
                member = torch.full((len(rows), 1), draw % world.count)
                imagined = world(rows.select("observation", "action").set("member", member))
                caught |= judge(rule, imagined) & ~has_successor
    return 1 - caught.double().mean().item()
