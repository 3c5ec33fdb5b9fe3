"""What a value that differs in every run can still show: its size, and who wrote it."""

import dataclasses
import hashlib
import random
import uuid

import pytest

from loadgen.commands.explore.oracle.rules import Serial, judge
from loadgen.commands.explore.oracle.writers import mixes, unjudged_mixes
from loadgen.stores.snapshots import Change
from tests.explore.runs import CATALOGUE, SCHEDULE, A, B, added, expect, outcome, step

READ, WRITE = "select n from stock", "update stock set n = n + $1"


def ruling(raced, *orders):
    orders = [expect(*runs) for runs in orders]
    if anomaly := judge(SCHEDULE, raced, Serial(orders, CATALOGUE)):
        return "race" if anomaly.is_race else "warning"
    return "unjudged" if unjudged_mixes(mixes(raced, orders, CATALOGUE)) else None


def changed(table, before, after):
    return Change("postgres", table, (1,), {"id": 1, **before}, {"id": 1, **after})


@pytest.mark.parametrize(
    ("usual", "raced", "is_stale", "verdict"),
    [
        ((3600.1, 3601.1, 3603.1), 7204.2, True, "race"),
        ((3600.1, 3601.1, 3603.1), 3602.1, True, None),
        ((3600.1, 3601.1, 3603.1), 7204.2, False, None),
        ((1.1, 2.1, 4.1), 6.2, True, "race"),
        ((1.1, 2.1, 4.1), 3.1, True, None),
        ((3.1, 3.2, 290.5), 2000.5, True, None),
    ],
    ids=["twice", "once", "no cause", "a young timer twice", "a young timer once", "a duration"],
)
def test_an_amount_that_varies_a_little_cannot_be_just_anything(usual, raced, is_stale, verdict):
    def run(amount, at, steps=()):
        return outcome(changed("stock", {"n": 10**6}, {"n": 10**6 + amount}), at=at, steps=list(steps))

    reads = [step(READ), step(READ, by=B)] if is_stale else []
    runs = list(map(run, usual, (0, 1, 3)))
    assert ruling(run(raced, 2, [*reads, step(WRITE, by=B), step(WRITE, held=True)]), runs, runs) == verdict


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


SECOND_VALUES = {"digest": sha, "salted": lambda first: sha(f"{first} password")}


@pytest.mark.parametrize("is_mixed", [True, False])
@pytest.mark.parametrize(
    ("second", "how", "verdict"),
    [
        ("digest", "stored", "race"),
        ("digest", "sent", "race"),
        ("salted", "told", "race"),
        ("salted", "stored", "unjudged"),
        ("salted", "sent", "unjudged"),
        ("salted", "counted", "warning"),
        ("uuid", "sent", None),
        ("salted", "logged", None),
    ],
)
def test_two_fresh_values_must_come_from_one_request_if_they_belong_together(second, how, verdict, is_mixed):
    chance = random.Random(0)
    make = SECOND_VALUES.get(second, lambda _: str(uuid.UUID(int=chance.getrandbits(128), version=4)))
    text = {"sent": ("PUBLISH", "codes"), "logged": ("insert into audit (v) values ($1)",)}.get(how)

    def run(*turns):
        """Each turn is an actor and the index of the value that it writes."""
        values = {who: (first := chance.randbytes(16).hex(), make(first)) for who in (A, B)}
        texts = [("update stock set v = $1",), text or ("update orders set v = $1",)]
        steps = [step(*texts[at], values[who][at], by=who) for who, at in turns]
        steps[-1] = dataclasses.replace(steps[-1], held=turns[0][0] == turns[-1][0])
        last, count = {at: values[who][at] for who, at in turns}, 2 if how == "counted" else 0
        tables = ["stock"] if text else ["stock", "orders"]
        changes = [changed(name, {"v": "", "n": 0}, {"v": last[at], "n": count}) for at, name in enumerate(tables)]
        if how == "logged":
            changes += [added("audit", n, v=values[who][1]) for n, (who, at) in enumerate(e for e in turns if e[1])]
        return outcome(*changes, steps=steps, bodies=list(values.values()) if how == "told" else ("", ""))

    orders = [[run((one, 0), (one, 1), (two, 0), (two, 1)) for _ in range(2)] for one, two in ((A, B), (B, A))]
    raced = run((A, 0), (B, 0), (B, 1), (A, 1)) if is_mixed else run((B, 0), (A, 0), (B, 1), (A, 1))
    raced.steps[-1].held = True
    assert ruling(raced, *orders) == (verdict if is_mixed else None)


@pytest.mark.parametrize(("kept", "verdict"), [(A, "race"), (B, None)])
def test_a_refused_request_must_not_leave_its_own_fresh_value(kept, verdict):
    def run(seed, writers, kept=B):
        hashes = {who: random.Random(seed + who.user).randbytes(16).hex() for who in writers}
        steps = [step("update stock set hash = $1", hashes[who], by=who, held=who == A) for who in writers]
        return outcome(changed("stock", {"hash": ""}, {"hash": hashes[kept]}), statuses=(409, 200), steps=steps)

    assert ruling(run(30, (B, A), kept), [run(10, [B]), run(20, [B])]) == verdict
