"""Judges a variant's figures against its limits."""

import collections

from loadgen.analysis.tally import in_words
from loadgen.analysis.upstreams import doubt_on_latency, doubt_on_throughput
from loadgen.history.operation import Operation
from loadgen.results.figures import Generator, Latency, ScheduleFigures
from loadgen.results.judgement import Judgement, failed, inconclusive, passed


def error_rule(limit: float) -> str:
    return f"At most {limit:.2%} of requests get a 5xx, a time-out or a broken connection."


def judge_errors(errors: collections.Counter[str], total: int, limit: float, examples: list[Operation]) -> Judgement:
    count = errors.total()
    if not total:
        return inconclusive("no request was sent")
    if count <= limit * total:
        return passed(f"{count:,} of {total:,} requests were errors")
    return failed(
        f"{count:,} of {total:,} requests were errors: {in_words(errors)}",
        expected=f"at most {limit:.2%} errors" if limit else "no errors",
        observed=f"{count / total:.2%} errors",
        operations=examples,
    )


def judge_latency(percentile: str, limit_s: float, latency: Latency | None, generator: Generator) -> Judgement:
    """`percentile` is "p50", "p95" or "p99"."""
    if latency is None:
        return inconclusive("no latency was measured")
    observed_s: float = getattr(latency, f"{percentile}_s")
    message = f"{percentile} is {observed_s * 1000:,.1f} ms, and the limit is {limit_s * 1000:,g} ms"
    if generator.starved:
        # Even a limit that was met proves nothing: a starved generator adds delay, and sends less than was asked.
        return inconclusive(f"{message}; but {starvation(generator)}")
    if observed_s <= limit_s:
        return passed(message)
    if generator.lagging >= 1 - int(percentile[1:]) / 100 and observed_s - generator.lag_max_s <= limit_s:
        return inconclusive(f"{message}; but the generator itself stalled for {generator.lag_max_s * 1000:,.0f} ms")
    if doubt := doubt_on_latency(generator, percentile, observed_s - limit_s):
        return inconclusive(f"{message}; but {doubt}")
    return failed(message, expected=f"at most {limit_s * 1000:,g} ms", observed=f"{observed_s * 1000:,.1f} ms")


def judge_throughput(limit: float, throughput: float, generator: Generator) -> Judgement:
    message = f"{throughput:,.0f} ok a second, and the least allowed is {limit:,g}"
    if throughput >= limit:
        return passed(message)
    if generator.starved:
        return inconclusive(f"{message}; but {starvation(generator)}")
    if doubt := doubt_on_throughput(generator, 1 - throughput / limit):
        return inconclusive(f"{message}; but {doubt}")
    return failed(message, expected=f"at least {limit:,g} a second", observed=f"{throughput:,.0f} a second")


def judge_schedule(schedule: ScheduleFigures, generator: Generator) -> Judgement:
    message = f"of {schedule.due:,} tasks due, {schedule.late:,} started late and {schedule.dropped:,} never started"
    if not schedule.dropped:
        return passed(message)
    cause = "every user was busy: the service is too slow for this rate, or the load's users= is too low"
    return inconclusive(f"{message}; {starvation(generator) if generator.starved else cause}")


def starvation(generator: Generator) -> str:
    if fake := generator.limiting_fake:
        return fake.as_limit()
    return (
        f"the generator was the limit ({generator.cpu:.0%} of a core, up to {generator.lag_max_s * 1000:,.0f} ms "
        "behind). Give it a free core, or more of them with --processes"
    )
