"""Plays made-up rounds to a check, through the runner's own judges."""

import asyncio
import time
from types import SimpleNamespace

from loadgen import Burst, Operation, Scenario, Service, State
from loadgen.redaction.redactor import Redactor
from loadgen.results.verdict import RANK
from loadgen.runner.judging import Judges
from loadgen.stores.base import RunningStore
from loadgen.stores.upstream.call import Call


def op(name="op", sent=0.0, finished=None, *, status=200, outcome=None, path="/", **fields):
    outcome = outcome or {2: "ok", 4: "failed"}.get((status or 0) // 100, "unknown")
    fields.setdefault("error", "5xx" if (status or 0) >= 500 else None)
    return Operation(
        name, 0, 0, "GET", path, outcome, status, sent, sent + 1 if finished is None else finished, **fields
    )


def call(path, started, status=200):
    return Call(path, 1, status, started, started + 0.1, failed=status != 200)


def source(before, after):
    """A `read=` function that gives one value before a round and another after it."""
    return lambda state: after if state.history else before


def timeline(*rounds):
    """A `read=` function. Each round is the value before it and after it, and then perhaps what that later becomes."""

    def read(state):
        values = rounds[state.round]
        return values[0] if not state.history else values[-1] if state.stage.is_between else values[1]

    return read


class LoggedUpstream(RunningStore):
    """It has a round's calls, and cannot tell whether the service used it."""

    title = name = store = "upstream"

    def __init__(self, log):
        self.log, self.calls, self.counts = log, log.__len__, {}

    def placeholders(self, address):
        return {}


def stage_of(scenario):
    workspace = SimpleNamespace(redactor=Redactor(), now=time.monotonic)
    return SimpleNamespace(scenario=scenario, workspace=workspace, stores={}, client=SimpleNamespace(requests=0))


def replay(check, *rounds, calls=None, faults=(), hooks=(), others=(), folder=None, secrets=()):
    """The first of the worst judgements among those that tested the rule. `calls` has the upstream's log by round."""
    scenario = Scenario("replay", service=Service("unused"))
    scenario.checks, scenario.before_rounds = [check, *others], hooks
    judges, stage, judgements = Judges(scenario, folder), stage_of(scenario), []
    stage.workspace.redactor.declare(secrets)
    name = next(iter(judges.checks))

    async def play():
        so_far = []
        for index, history in enumerate(rounds):
            if calls:
                stage.stores["upstream"] = LoggedUpstream(calls[index])
            stage.is_between = False
            common = {"round": index, "load": Burst(rounds=len(rounds)), "stage": stage}
            await judges.before(State(history=[], all_history=so_far, **common))
            so_far = so_far + history
            state = State(history=history, all_history=so_far, faults=faults, **common)
            judgements.append((await judges.judge(state))[name])
            stage.is_between = True
            if name in (late := await judges.between(state)):
                judgements.append(late[name])

    asyncio.run(play())
    tested = [judgement for judgement in judgements if not judgement.untested]
    return max(tested or judgements[-1:], key=lambda judgement: RANK[judgement.verdict])
