"""Check that imagined episodes would end as the logged ones do, so that returns are comparable."""

import torch
from tensordict import TensorDictBase

from offbeat.components.data.episodes import history_ends, steps_since
from offbeat.components.world.ensemble import WorldEnsemble
from offbeat.components.world.terminal_models import LearnedTermination
from offbeat.components.world.termination import Agreement, Rule, apply_rule

MAY_MISS = 0.5  # the share of logged terminations that a rule may miss
MAY_CUT = 0.25  # the share of logged episodes that it may end early
EARLY = 0.9  # a termination before this share of an episode's length is early
CHECKED, DRAWS = 1000, 20  # terminal rows to check; samples of a missing next observation


def doubt_about_episodes(
    transitions: TensorDictBase, rule: Rule | None, world: WorldEnsemble
) -> str | None:
    """Return why imagined returns would not be comparable with logged ones, or None.

    Example:
        >>> from offbeat.components import load_dataset, record, termination_rule
        >>> logged = load_dataset(record("hopper-random-v2", steps=300))[:]
        >>> world = WorldEnsemble(2, 11, 3)
        >>> doubt_about_episodes(logged, termination_rule("hopper"), world)
        >>> doubt_about_episodes(logged, termination_rule("never"), world)[:32]
        'the termination rule misses 100%'
    """
    ends, terminated = history_ends(transitions), transitions["next", "terminated"][:, 0]
    step, episode = steps_since(ends.roll(1)), ends.roll(1).cumsum(0) - 1
    lengths = step[ends] + 1
    if ((lengths == 1) & ~terminated[ends]).double().mean() > 0.5:
        return (
            "most logged episodes are cut off after one step, so no return shows what an action "
            "leads to. If the rows are out of order, name the episode and step columns."
        )
    if rule is None:
        return None
    advice = "Give the true rule, or mark episodes that only ran out of time as truncated."
    if (missed := _miss_rate(transitions, rule, world)) > MAY_MISS:
        return f"the termination rule misses {missed:.0%} of the terminations in a check. {advice}"
    spurious = Agreement.measure(rule, transitions).spurious
    early = spurious[step[spurious] + 2 < EARLY * lengths[episode[spurious]]]
    if (cut_share := len(episode[early].unique()) / len(lengths)) > MAY_CUT:
        return f"the termination rule ends {cut_share:.0%} of the logged episodes early. {advice}"
    return None


@torch.no_grad()
def _miss_rate(transitions: TensorDictBase, rule: Rule, world: WorldEnsemble) -> float:
    """Return the share of logged terminations that the rule misses.

    A learned rule may have memorised its rows, so cross-validate on half of the terminations.
    """
    terminated = transitions["next", "terminated"][:, 0]
    if not terminated.any():
        return 0.0
    if isinstance(rule, LearnedTermination):
        is_held_out = (terminated.cumsum(0) - terminated.long()) % 2 == 1
        held_out, training = transitions[terminated & is_held_out], transitions[~is_held_out]
        if not len(held_out) or training["next", "terminated"].all():
            return 1.0
        with torch.enable_grad():
            refitted = LearnedTermination(training)
        return 1 - apply_rule(refitted, held_out).double().mean().item()

    rows = transitions[terminated][:: int(terminated.sum()) // CHECKED + 1]
    detected, observed = apply_rule(rule, rows), rows.get(("next", "observed"), None)
    if observed is not None and not observed.all():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for draw in range(DRAWS):
                member = torch.full((len(rows), 1), draw % world.count)
                imagined = world(rows.select("observation", "action").set("member", member))
                detected |= apply_rule(rule, imagined) & ~observed
    return 1 - detected.double().mean().item()
