"""The charts of latency and throughput over time."""

import itertools
from collections.abc import Callable, Sequence

from loadgen.analysis.timeline import RoundSeries, Slice
from loadgen.report.html.plot import Plot, Point, Scale, fitting, from_zero, heights, ms
from loadgen.results.result import VariantResult

_MOST_SHADED_ROUNDS = 60

Placed = list[tuple[float, RoundSeries]]
"""Each round, with where it starts on the chart."""


def over_time(rounds: Sequence[RoundSeries], variant: VariantResult | None = None) -> list[Plot]:
    """The rounds stand end to end. On the run's own clock, bursts would be slivers between the pauses."""
    starts = list(itertools.accumulate((round.duration_s for round in rounds), initial=0.0))
    placed = list(zip(starts, rounds, strict=False))

    def points(value: Callable[[Slice], float | None]) -> list[Point]:
        found: list[Point] = []
        for start, round in placed:
            found += [(start + each.start_s + each.duration_s / 2, value(each)) for each in round.slices]
            found.append((start + round.duration_s, None))
        return found

    def plot(title: str, y: Scale) -> Plot:
        name = "seconds of load" + ", without the pauses between rounds" * (len(rounds) > 1)
        plot = Plot(title, name, Scale(0, starts[-1], " s"), y)
        _mark_rounds(plot, variant, placed)
        _mark_faults(plot, placed)
        return plot

    p50, p99 = points(lambda each: ms(each.p50_s)), points(lambda each: ms(each.p99_s))
    latency = plot("Latency in ms, by when the answer came", fitting(heights(p50, p99), " ms"))
    latency.line(p99, "second", "p99")
    latency.line(p50, "first", "median")

    ok = points(lambda each: each.ok / each.duration_s)
    errors = points(lambda each: each.errors / each.duration_s)
    others = points(lambda each: each.others / each.duration_s)
    throughput = plot("Operations finished a second", from_zero(heights(ok, errors, others)))
    for line, style, label in ((others, "failed", "not ok, but no error"), (errors, "fail", "errors")):
        if any(heights(line)):
            throughput.line(line, style, label)
    throughput.line(ok, "first", "ok")
    return [latency, throughput]


def _mark_rounds(plot: Plot, variant: VariantResult | None, placed: Placed) -> None:
    warm_ups = {(round.folder, round.index) for round in (variant.rounds if variant else ()) if not round.measured}
    staged = len({round.folder for _, round in placed}) > 1
    for number, (start, round) in enumerate(placed):
        span = (start, start + round.duration_s)
        if (round.folder, round.index) in warm_ups:
            plot.box(span, None, "shade", "warm-up", "warm-up")
        elif len(placed) > 1:
            if number % 2 and not warm_ups and len(placed) <= _MOST_SHADED_ROUNDS:
                plot.box(span, None, "shade")
            stage = round.folder.rpartition("/")[2]
            names = (stage, stage.rpartition("-")[2]) if staged else (f"round {round.index}", str(round.index))
            plot.heading(span, *names)


def _mark_faults(plot: Plot, placed: Placed) -> None:
    for start, round in placed:
        for fault in round.faults:
            began, ended = (
                min(max(0, at - round.started_s), round.duration_s) for at in (fault.started, fault.finished)
            )
            label = f"fault: {fault.fault}"
            plot.box((start + began, start + ended), None, "fault", label, f"{label}, {fault.detail}")
