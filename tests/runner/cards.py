"""Scorecards filled from made-up histories."""

from types import SimpleNamespace

from loadgen import Limits, Operation, Variant
from loadgen.analysis.refusals import any_overlap
from loadgen.analysis.tally import tally
from loadgen.results.figures import Generator
from loadgen.results.result import RoundResult
from loadgen.runner.scorecard import Scorecard
from loadgen.wire.response import classify


def answers(name, statuses, *, latency=1.0, allow=None):
    """`statuses` maps each to its count. All are in flight together."""
    history = []
    for status in (status for status, count in statuses.items() for _ in range(count)):
        history.append(Operation(name, len(history), 0, "GET", "/", "failed", None, 0.0, latency))
        classify(history[-1], status, None, allow)
    return history


def judged(load, *rounds, limits=None, capped=(), warm_ups=0):
    card = Scorecard(SimpleNamespace(name="v", variant=Variant(), timed=False), load, limits or Limits(), "")
    card.running, card.caps = False, capped.__contains__
    for index, history in enumerate(rounds):
        counts = tally(history, kept=card.limits.per or ())
        whole = counts.blend().figures("", 1)
        figures = {name: getattr(whole, name) for name in ("requests", "errors", "throughput", "latency")}
        fixed = {"mode": "timed", "started_s": 0, "duration_s": 1, "timeouts": 0, "generator": Generator()}
        card.add_round(RoundResult(index=index, measured=index >= warm_ups, **figures, **fixed), counts)
        card.overlapped |= any_overlap(history)
    return card.result()


def problems(result):
    return {check.name: check.verdict for check in result.problems()}
