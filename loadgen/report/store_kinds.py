"""Asks each kind of store for its words and its colour. A run folder may name a kind that this loadgen lacks."""

import re
from collections.abc import Iterable

from loadgen.results.trace import TracedRequest
from loadgen.stores.base import Store
from loadgen.stores.kinds import KINDS, kind_of


def colour(store: str) -> str:
    return KINDS.get(kind_of(store), Store).colour


def speaks_sql(store: str) -> bool:
    return KINDS.get(store, Store).speaks_sql


def in_a_sentence(store: str) -> str:
    return KINDS[store].in_a_sentence if kind_of(store) in KINDS else store


def step_nouns(requests: Iterable[TracedRequest]) -> dict[str, str]:
    """Returns what each store that the requests used calls a step, the known kinds first."""
    used = [step.store for request in requests for step in (*request.steps, *request.later, *request.warm_up_only)]
    return {
        store: KINDS[store].step_noun if kind_of(store) in KINDS else f"{store} step"
        for store in dict.fromkeys([*(name for name in KINDS if name in used), *used])
    }


def shell_command(template: str) -> str:
    """Writes a command's placeholders as shell variables, since what was filled in differs on each stage."""
    placeholder = rf"\{{((?:port|tmp|{'|'.join(KINDS)})(?:\.\w+)?)\}}"
    named = re.sub(placeholder, lambda match: "$" + match[1].upper().replace(".", "_"), template)
    return named.replace("{python}", "python")
