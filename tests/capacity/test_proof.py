from types import SimpleNamespace

import pytest

from loadgen import Limits, Steady
from loadgen.analysis.sample_size import shortfall
from loadgen.commands.capacity.proof import Proof
from loadgen.commands.capacity.rate_search import RateSearch, TrialOutcome
from loadgen.report.capacity import _cells
from loadgen.results.capacity import CapacityStep
from tests.runner.cards import answers, judged


def searched(carries, slow_share):
    """Searches a service under a p99 limit. Returns the rate, the result at it, and the seconds of each step."""
    search, tried = RateSearch(10, 1000, 3, 6), {}
    proof = Proof(search, tried)
    while attempt := search.next_attempt() or proof.next_attempt():
        count = round(attempt.level * attempt.seconds)
        slow = int(count * slow_share(attempt.level)) if attempt.level <= carries else count
        history = answers("a", {200: count - slow}, latency=0.1) + answers("a", {200: slow}, latency=9)
        result = judged(Steady(), history, limits=Limits(p99=1))
        verdict = "pass" if shortfall(result) else result.verdict
        step = CapacityStep(level=attempt.level, verdict=verdict, duration_s=attempt.seconds)
        tried[attempt.level] = SimpleNamespace(step=step, card=SimpleNamespace(result=lambda result=result: result))
        search.record(TrialOutcome(*attempt, verdict))
    return search.low, tried[search.low].card.result(), [each.seconds for each in search.outcomes]


@pytest.mark.parametrize(("carries", "long_steps"), [(1, 1), (10, 1), (80, 0)])
def test_only_the_rate_that_was_found_is_taken_for_long_enough_to_show_a_p99(carries, long_steps):
    rate, result, seconds = searched(carries, lambda level: 0)
    assert (rate, result.verdict, sum(each > 6 for each in seconds)) == (carries, "pass", long_steps)


@pytest.mark.parametrize("share", [0.012, 0.009])
def test_a_rate_whose_slow_requests_a_short_step_misses_is_not_the_answer(share):
    rate, result, _ = searched(10, lambda level: share if level > 8 else 0)
    assert (rate, result.verdict) == (8, "pass")


@pytest.mark.parametrize(("lacks", "word"), [(False, "confirmed"), (True, "few samples")])
def test_a_long_step_is_confirmed_only_with_enough_samples(lacks, word):
    assert str(_cells(CapacityStep(level=9, verdict="pass", confirming=True, lacks_samples=lacks))[-1]) == word
