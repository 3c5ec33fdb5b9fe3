from dataclasses import replace

import pytest

from loadgen.commands.compare.statistics.comparison import allow_for_other_work
from loadgen.commands.compare.statistics.fairness import PilotFigures, Setting, choose, distortion, favoured
from loadgen.commands.compare.statistics.samples import Sample
from loadgen.drive.messages import Slices
from loadgen.drive.pacing import slice_lengths, slice_spans
from loadgen.history.operation import Operation
from loadgen.results.comparison import Comparison


def samples(p50_s):
    return {"read": Sample(100, 100, 100, p50_s, p50_s, 100 * p50_s)}


WAITS = PilotFigures(samples=samples(0.02), p95_s=0.02, cpu=0.1, demand=0.05, top_demand=0.05, waiting=1)
COMPUTES = replace(WAITS, cpu=1.05, demand=1, top_demand=1, top_cpu=0.5)
THREADED = replace(COMPUTES, top_demand=0.3)
PAUSES = replace(COMPUTES, demand=0.88, top_demand=0.88)


@pytest.mark.parametrize(
    ("first", "second", "setting", "method"),
    [
        (WAITS, WAITS, {}, "together"),
        (WAITS, replace(WAITS, waiting=0.05), {"steady": False}, "together"),
        (WAITS, WAITS, {"seen": False}, "slices"),
        (WAITS, replace(WAITS, starved=True), {}, "rounds"),
        (WAITS, COMPUTES, {}, "slices"),
        (COMPUTES, COMPUTES, {}, "one-core"),
        (COMPUTES, COMPUTES, {"cores": 64}, "one-core"),
        (COMPUTES, THREADED, {}, "slices"),
        (COMPUTES, PAUSES, {}, "slices"),
        (COMPUTES, COMPUTES, {"speed_limits": True}, "slices"),
        (COMPUTES, COMPUTES, {"can_pin": False}, "slices"),
        (COMPUTES, COMPUTES, {"steady": False}, "rounds"),
        (COMPUTES, replace(THREADED, p95_s=0.2), {}, "rounds"),
        (replace(COMPUTES, cpu=0.3), replace(THREADED, cpu=0.3, p95_s=0.2), {}, "rounds"),
        (COMPUTES, replace(COMPUTES, waiting=0.3), {}, "rounds"),
        (COMPUTES, replace(COMPUTES, idle_cpu=0.4), {}, "rounds"),
    ],
)
def test_the_method_suits_both_sides(first, second, setting, method):
    assert choose([first, second], Setting(**{"cores": 2, "steady": True} | setting)).method == method


@pytest.mark.parametrize(
    ("method", "change", "overlap", "words"),
    [
        ("together", {"samples": samples(0.024)}, 0, None),
        ("together", {"samples": samples(0.04)}, 0, "share something"),
        ("slices", {"calls_each": 0.011, "stalled": 0.05}, 0.05, None),
        ("slices", {"calls_each": 0.02}, 0, "expires by the clock"),
        ("slices", {"stalled": 0.3}, 0, "stalls"),
        ("slices", {}, 0.3, "ran on"),
        ("one-core", {"top_cpu": 0.48}, 0, None),
        ("one-core", {"top_cpu": 0.3}, 0, "equal shares"),
    ],
)
def test_a_trial_shows_a_distortion(method, change, overlap, words):
    alone = replace(COMPUTES, calls_each=0.01)
    found = distortion(method, [alone, alone], [alone, replace(alone, **change)], overlap)
    assert words in found if words else found is None


@pytest.mark.parametrize(
    ("demands", "crowded", "verdict", "stands"),
    [
        ((1, 4), True, "pass", False),
        ((1, 4), True, "fail", True),
        ((4, 1), True, "fail", False),
        ((1, 4), False, "pass", True),
        ((1, 1.1), True, "pass", True),
        ((0.1, 0.4), True, "pass", True),
    ],
)
def test_a_crowded_machine_cannot_decide_for_the_side_with_more_threads(demands, crowded, verdict, stands):
    side = favoured([replace(COMPUTES, demand=demand, crowded=crowded) for demand in demands])
    comparison = Comparison(ratio=1, low=1, high=1, verdict=verdict, baseline="old", candidate="new", tolerance=0.1)
    allow_for_other_work(comparison, None if side is None else ("old", "new")[side])
    assert comparison.verdict == (verdict if stands else "inconclusive")


def test_a_slice_lasts_until_its_last_answer():
    slices = Slices(on_s=0.25, period_s=1.0, count=3)
    assert list(slice_spans(slices)) == [(0, 0.25), (1, 1.25), (2, 2.25)]
    history = [
        Operation("a", 0, 0, "GET", "/", "ok", 200, *times) for times in ((10.2, 10.375), (11.0, 11.1), (12.1, 15))
    ]
    assert slice_lengths(slices, 10, history) == [0.375, 0.25, 1.0]


def test_the_reason_names_a_fake_that_was_the_limit():
    held_up = replace(WAITS, starved=True, limiting_fake="rates upstream")
    assert "the fake rates upstream" in choose([WAITS, held_up], Setting(cores=2, steady=True)).reason
