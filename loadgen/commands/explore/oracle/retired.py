"""Finds the caches whose entries no later request could ask for, so that it does not matter what they belong to."""

from loadgen.commands.explore.outcome import Outcome, filled
from loadgen.stores.access import Resource, Resources
from loadgen.stores.tokens import looks_random, split


def retired_caches(run: Outcome) -> Resources:
    return frozenset(cache for cache in filled(run) if _is_retired(cache, run))


def _is_retired(cache: Resource, run: Outcome) -> bool:
    """Whether each entry's key has a token that was stored elsewhere, and that no store and no caller has any more."""
    stored = repr([step.seen.wire.parameters for step in run.steps if step.access.writes - {cache}])
    left = [(each.key, each.after) for each in (*run.changes, *run.variables) if each.resource != cache]
    answers = [each.body for own in run.operations.values() for each in own]
    known = repr([left, answers, run.heads, [step.meaning.effects for step in run.steps]])
    keys = [split(each.key[0]) for each in run.changes if each.resource == cache and each.after]
    return bool(keys) and all(
        any(looks_random(word) and word in stored and word not in known for word in words) for words in keys
    )
