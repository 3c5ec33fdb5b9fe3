"""Defines the figures that a scenario asks for itself, as result.json holds them: its measures and its gauges."""

import msgspec
from msgspec import field

from loadgen.results.figures import Latency
from loadgen.results.verdict import Verdict


class Course(msgspec.Struct, kw_only=True):
    """Shows how a figure moved in one round. Each point is the seconds since the round began, and the figure then."""

    folder: str
    round: int
    points: list[tuple[float, float]]


class MeasureFigures(msgspec.Struct, kw_only=True):
    """Sums up what tasks gave `user.measure` under one name. `verdict` is None if no limit names it."""

    name: str
    count: int
    latency: Latency | None
    verdict: Verdict | None = None
    courses: list[Course] = field(default_factory=list)


class GaugeFigures(msgspec.Struct, kw_only=True):
    """Sums up a gauge's `count` readings. `verdict` is None if it was read and no limit was judged."""

    name: str
    source: str
    count: int
    lowest: float | None = None
    mean: float | None = None
    highest: float | None = None
    last: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    verdict: Verdict | None = None
    courses: list[Course] = field(default_factory=list)
