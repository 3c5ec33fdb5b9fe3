"""Outcomes that are put together by hand, for the tests of the oracle and the search."""

import dataclasses
import json

from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.facts import Observer
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.schedules import Actor, ActorPair, Point, Schedule
from loadgen.history.operation import Operation
from loadgen.stores.access import Column, StoredTable
from loadgen.stores.kinds import meaning
from loadgen.stores.memory.meaning import MemoryCatalogue
from loadgen.stores.snapshots import Change
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen
from tests.explore.stores import catalogues

NOW = 1_800_000_000
A, B = Actor("buy"), Actor("buy", 1)
SCHEDULE = Schedule(ActorPair(A, B), 0, Point("postgres update stock", 0))
ID = Column("id", "id", "integer", False, "identity", True, None)
ORDER = Column("order_id", "order_id", "integer", False, None, False, ("orders", "id"))
TABLES = [StoredTable(name, name, [ID]) for name in ("orders", "stock", "audit", "django_session")]
TABLES += [StoredTable("lines", "lines", [ID, ORDER])]
CATALOGUE = catalogues(TABLES, {"in_stock": "select * from stock", "sell": "update stock set n = n - 1"})


def added(table, id, **row):
    return Change("postgres", table, (id,), None, {"id": id, **row})


def stock(n):
    return Change("postgres", "stock", (1,), {"id": 1, "n": 9}, {"id": 1, "n": n})


def key(name, value, expires=None):
    return Change("redis", "db0", (name,), None, {"type": "string", "value": value, "expires": expires}, "key")


def step(text, *parameters, by=A, held=False, rows=1, values=()):
    """A text in capitals is a Redis command."""
    store = "redis" if text.isupper() else "postgres"
    wire = WireStep(store=store, text=text, parameters=list(parameters), rows=rows, connection=by.user)
    wire.values, wire.has_all_values = list(values), True
    return Step(Seen(wire), by, 0, Point(meaning(wire).label, 0), CATALOGUE.access(wire), held=held)


def touch(who, verb, place, value="", purpose=""):
    variable = place.split("[")[0] + ("[]" if "[" in place else "")
    wire = WireStep(store="memory", text=f"{verb} {variable}", rows=1, values=[value])
    wire.parameters = [verb, variable, place, "1", "here", "site", purpose]
    return Step(Seen(wire), who, 0, Point(f"memory {wire.text}", 0), MemoryCatalogue().access(wire))


def outcome(*changes, at=0, statuses=(200, 200), bodies=("", ""), method="POST", **more):
    operations = {
        actor: [Operation("buy", actor.user, 0, method, "/", "ok", status, 0, 1, json.dumps(body))]
        for actor, status, body in zip((A, B), statuses, bodies, strict=False)
    }
    return Outcome(changes=list(changes), operations=operations, started=NOW + at, finished=NOW + at + 0.1, **more)


def expect(*runs, ignored=()):
    return Expectation(runs, Observer(ignored))


def mirrored(run):
    """Gives the run in which A and B have changed places."""
    other = {A: B, B: A}
    steps = [dataclasses.replace(each, actor=other[each.actor]) for each in run.steps]
    return dataclasses.replace(run, operations={other[who]: own for who, own in run.operations.items()}, steps=steps)
