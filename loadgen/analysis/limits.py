"""Judges a variant's figures against its limits."""

import collections
import math

from loadgen.analysis.latencies import Latencies
from loadgen.analysis.sample_size import is_clear_breach, samples_needed
from loadgen.analysis.tally import in_words
from loadgen.analysis.upstreams import doubt_on_latency, doubt_on_throughput
from loadgen.history.operation import Operation
from loadgen.results.figures import Generator, ScheduleFigures
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, too_few
from loadgen.wording import counted


def error_rule(limit: float) -> str:
    few = f"At most {100 * limit:g}% of requests get" if limit else "No request gets"
    return f"{few} a 5xx, a time-out or a broken connection."


def judge_errors(errors: collections.Counter[str], total: int, limit: float, examples: list[Operation]) -> Judgement:
    """Passes any number of requests without an error, as a limit of 0 does: a looser one must not be harder to keep."""
    count = errors.total()
    if not total:
        return inconclusive("no request was sent")
    if count <= limit * total:
        message = f"{count:,} of {total:,} requests were errors"
        if count and total < (needed := samples_needed(limit, count)):
            message += f", and it takes at least {needed:,} with no further error to show a rate within {limit:.2%}"
            return too_few(f"{message}; send more", examined=total, needed=needed)
        return passed(message)
    return failed(
        f"{count:,} of {total:,} requests were errors: {in_words(errors)}",
        expected=f"at most {limit:.2%} errors" if limit else "no errors",
        observed=f"{count / total:.2%} errors",
        operations=examples,
    )


def judge_latency(percentile: str, limit_s: float, latencies: Latencies, generator: Generator) -> Judgement:
    """`percentile` is "p50", "p95" or "p99". With too few samples to pass, only a clear breach fails."""
    if not (count := latencies.count):
        return inconclusive("no latency was measured")
    percent = int(percentile[1:])
    observed_s, share = latencies.at_rank(math.ceil(count * percent / 100)), (100 - percent) / 100
    message = f"{percentile} is {observed_s * 1000:,.1f} ms, and the limit is {limit_s * 1000:,g} ms"
    if generator.was_overloaded or (generator.starved and observed_s > limit_s):
        # Even a limit that was met proves nothing: a starved generator adds delay, and sends less than was asked.
        return inconclusive(f"{message}; but {starvation(generator)}")
    over, kept = latencies.count_over(limit_s), observed_s <= limit_s
    needed = samples_needed(share, over if kept else 0)
    if count < needed and not is_clear_breach(share, over, count):
        some_over = f", with {over:,} over the limit," if over else ""
        message += f"; but {counted(count, 'sample')}{some_over} cannot show a {percentile}"
        return too_few(f"{message}: send at least {needed:,}", examined=count, needed=needed)
    if kept:
        return passed(message)
    if generator.lagging >= share and observed_s - generator.lag_max_s <= limit_s:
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
