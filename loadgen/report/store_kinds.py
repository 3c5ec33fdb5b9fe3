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
    """Returns what each kind of store calls a step: first the known kinds, then any others that the requests used."""
    nouns = {name: kind.step_noun for name, kind in KINDS.items()}
    for request in requests:
        for step in (*request.steps, *request.later, *request.warm_up_only):
            is_known = kind_of(step.store) in KINDS
            nouns.setdefault(step.store, KINDS[step.store].step_noun if is_known else f"{step.store} step")
    return nouns


def shell_command(template: str) -> str:
    """Writes a command's placeholders as shell variables, since what was filled in differs on each stage."""
    placeholder = rf"\{{((?:port|tmp|{'|'.join(KINDS)})(?:\.\w+)?)\}}"
    named = re.sub(placeholder, lambda match: "$" + match[1].upper().replace(".", "_"), template)
    return named.replace("{python}", "python")
