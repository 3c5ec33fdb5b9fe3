"""Plays made-up rounds to a check, as the runner would."""

import asyncio
from types import SimpleNamespace

from loadgen import Burst, Operation, State
from loadgen.checks.observation import Unreadable
from loadgen.results.judgement import inconclusive
from loadgen.stage.upstream import Call


def op(name="op", sent=0.0, finished=None, *, status=200, outcome=None, **fields):
    outcome = outcome or {2: "ok", 4: "failed"}.get((status or 0) // 100, "unknown")
    fields.setdefault("error", "5xx" if (status or 0) >= 500 else None)
    return Operation(
        name, 0, 0, "GET", "/", outcome, status, sent, sent + 1 if finished is None else finished, **fields
    )


def call(path, started, status=200):
    return Call(path, 1, status, started, started + 0.1)


def source(before, after):
    """A `read=` function that gives one value before a round and another after it."""
    return lambda state: after if state.history else before


def replay(check, *rounds, calls=None, faults=(), hooks=()):
    """The judgement of the last round that tested the rule. `calls` has the upstream's log for each round."""

    async def play():
        fresh, so_far, judgements = check.fresh(), [], []
        for index, history in enumerate(rounds):
            log = calls[index] if calls else []
            stage = SimpleNamespace(upstream=SimpleNamespace(log=log, calls=log.__len__))
            stage.scenario = SimpleNamespace(before_rounds=hooks, prepares=())
            common = {"round": index, "load": Burst(rounds=len(rounds)), "stage": stage}
            await fresh.before(State(history=[], all_history=so_far, **common))
            so_far = so_far + history
            judgements.append(await fresh.judge(State(history=history, all_history=so_far, faults=faults, **common)))
        return ([judgement for judgement in judgements if not judgement.untested] or judgements)[-1]

    try:
        return asyncio.run(play())
    except Unreadable as error:
        return inconclusive(str(error))
