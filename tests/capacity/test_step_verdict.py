import random

import pytest

from loadgen import Rate
from loadgen.commands.capacity.queueing import read_queueing
from loadgen.commands.capacity.step_verdict import judge_rate_step
from loadgen.commands.capacity.user_count import UserCount
from loadgen.history.operation import Operation
from loadgen.results.figures import Generator, LateUpstream, ScheduleFigures
from loadgen.results.result import CheckResult, VariantResult


def judged(rise_s=0.0, *, starved=False, fake=None, late=0, silent=0, broken=False, users=100, most_users=100):
    """Judges 3 s at 100 a second, in which 20 users see latency rise from 10 ms by `rise_s`."""
    history = [
        Operation("a", index % 20, 0, "GET", "/", "ok", 200, index / 100, index / 100 + 0.01 + rise_s * index / 300)
        for index in range(300)
    ]
    verdict = "fail" if broken else "pass"
    result = VariantResult(
        name="v",
        verdict=verdict,
        checks=[CheckResult(name="kept", verdict=verdict, message="Writes are counted.")],
        generator=Generator(starved=starved, upstream=fake),
        schedule=ScheduleFigures(due=300, late=late, silent=silent),
    )
    load = Rate(per_second=100, duration=3, users=users)
    return judge_rate_step(result, load, read_queueing(history, 0, 3), 0, UserCount(20, most_users))


@pytest.mark.parametrize(
    ("rise_s", "verdict", "cause", "faint"),
    [(0.04, "pass", None, False), (0.07, "fail", "climbing", True), (1, "fail", "climbing", False)],
)
def test_a_climb_fails_a_step_and_a_slight_one_is_left_to_a_longer_step(rise_s, verdict, cause, faint):
    found = judged(rise_s)
    assert (found.verdict, found.cause, found.faint, found.final) == (verdict, cause, faint, False)


@pytest.mark.parametrize("rise_s", [0, 1])
def test_a_starved_generator_neither_passes_nor_fails_a_step(rise_s):
    assert judged(rise_s, starved=True)[:2] == ("inconclusive", "generator")
    assert judged(rise_s).verdict == ("fail" if rise_s else "pass")


def test_a_fake_that_was_the_limit_is_the_cause():
    times = dict.fromkeys(("p99_s", "p95_s", "p50_s", "mean_s"), 0.1)
    fake = LateUpstream(was_limit=True, share=1, busy=1, calls_per_second=100, name="upstream", **times)
    assert judged(starved=True, fake=fake)[:2] == ("inconclusive", "fake")


def test_a_starved_generator_does_not_excuse_a_broken_check():
    found = judged(starved=True, broken=True)
    assert (found.verdict, found.cause, found.final) == ("fail", "invariant", True)


def test_late_tasks_ask_for_more_users_only_if_all_were_busy_and_more_can_be_had():
    short, capped = (judged(0.07, late=100, users=20, most_users=most) for most in (100, 20))
    assert (short.cause, short.more_users, short.final) == ("generator", 50, False)
    assert (capped.cause, capped.more_users, capped.final) == ("generator", None, True)
    assert "raise users=" in capped.reason
    assert judged(0.07, late=100).cause == judged(0.07, users=20).cause == "climbing"


@pytest.mark.parametrize(("silent", "verdict"), [(3, "pass"), (30, "inconclusive")])
def test_tasks_that_sent_nothing_were_not_carried(silent, verdict):
    assert judged(silent=silent).verdict == verdict


@pytest.mark.parametrize("queues", [True, False])
def test_a_rare_name_with_a_queue_of_its_own_climbs_and_one_that_is_only_uneven_does_not(queues):
    for chance in map(random.Random, range(20)):
        sent = [("list", index / 100, 0.01) for index in range(600)]
        sent += [("report", at * 0.6, 1 + 0.1 * at if queues else chance.uniform(0.1, 1)) for at in range(10)]
        history = [Operation(name, 0, 0, "GET", "/", "ok", 200, at_s, at_s + took_s) for name, at_s, took_s in sent]
        assert (read_queueing(history, 0, 6).climb or "").startswith("the median of 'report'") == queues
