"""What the charts are told to draw."""

import random

import msgspec
import pytest

from loadgen.analysis.timeline import RoundSeries, Slice
from loadgen.history.operation import Operation
from loadgen.report.html.flight import Bar, flight
from loadgen.report.html.over_time import over_time
from loadgen.report.html.plot import Scale, fitting
from loadgen.results.figures import Requests, StepFigures
from loadgen.results.result import CheckResult, VariantResult

VARIANT = VariantResult(name="v", verdict="pass")


def seconds(index, *oks):
    slices = [Slice(at, 1, ok, 0, 0, 0.002, 0.01) for at, ok in enumerate(oks)]
    return RoundSeries("variants/v", index, 100 * index, len(oks), slices, [])


def test_a_scale_holds_every_value_that_it_can_show():
    chance = random.Random(1)
    for _ in range(300):
        size = 10 ** chance.uniform(-7, 10)
        values = [chance.choice([0, size, size * chance.random() ** 8]) for _ in range(chance.randint(1, 4))]
        scale = fitting(values)
        assert scale.low < scale.high <= max(10 * max(values), 1), values
        assert all(scale.low <= value <= scale.high for value in values if value or not scale.log), values


def test_a_scale_turns_logarithmic_past_a_hundredfold():
    assert fitting([2, 200]) == Scale(0, 216)
    assert fitting([0, 2, 201]) == Scale(1, 1000, log=True)


def test_rounds_stand_end_to_end_and_no_line_joins_them():
    latency, throughput = over_time([seconds(0, 10, 20), seconds(1, 30)], VARIANT)
    [ok] = throughput.series
    assert list(zip(ok.xs, ok.ys, strict=True)) == [(0.5, 10), (1.5, 20), (2, None), (2.5, 30), (3, None)]
    assert {line.label: line.ys[0] for line in latency.series} == {"median": 2, "p99": 10}
    assert [heading.wordings[0] for heading in latency.headings] == ["round 0", "round 1"]


def test_a_shape_ramps_and_jumps_behind_both_charts():
    nothing = {"unit": "users", "requests": Requests(), "errors": 0, "throughput": 0, "latency": None}
    steps = [
        StepFigures(start_s=start, duration_s=duration, from_level=low, to_level=high, **nothing)
        for start, duration, low, high in [(0, 2, 0, 40), (2, 0, 40, 100), (2, 5, 100, 100)]
    ]
    for plot in over_time([seconds(0, 1, 1, 1)], msgspec.structs.replace(VARIANT, steps=steps)):
        [shape] = [each for each in plot.series if each.kind == "backdrop"]
        assert shape.xs == pytest.approx([0, 0.5, 1.5, 2, 2, 2.5, 3, 3], abs=1e-4)
        assert shape.ys[:-1] == pytest.approx([0, 10, 30, 40, 100, 100, 100], abs=1e-3)
        assert shape.xs == sorted(set(shape.xs)) and plot.right.high >= 100


@pytest.mark.parametrize(
    ("spans", "bars"),
    [([(1, 2), (1.5, 3), (3, 3)], [Bar(0, 50), Bar(25, 75), Bar(99, 1)]), ([(4, 4)], [Bar(0, 1)])],
)
def test_bars_share_one_clock_and_an_instant_can_be_seen(spans, bars):
    operations = [Operation("get", 0, 0, "GET", "/", "ok", 200, *span) for span in spans]
    check = CheckResult(name="c", verdict="fail", message="", operations=operations)
    assert [bar for _, bar in flight(VARIANT, check).operations] == bars
