"""Describes a chart as the data that static/charts.js hands to uPlot. A `style` is a CSS class of the page."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

Point = tuple[float, float | None]
"""A line breaks where y is None."""

Span = tuple[float, float]


class Scale(msgspec.Struct, frozen=True):
    """`unit` follows each figure. A scale of `whole` numbers has no tick between them."""

    low: float
    high: float
    unit: str = ""
    log: bool = False
    whole: bool = False


def from_zero(values: Sequence[float], unit: str = "") -> Scale:
    return Scale(0, 1.08 * max(values, default=0) or 1, unit)


def fitting(values: Sequence[float], unit: str = "") -> Scale:
    """The scale is logarithmic where the values span so much that the small ones would lie flat on the axis."""
    positive = [value for value in values if value > 0]
    if positive and max(positive) > 100 * min(positive):
        low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
        return Scale(10.0**low, 10.0**high, unit, log=True)
    return from_zero(values, unit)


class Series(msgspec.Struct):
    """A `backdrop` lies behind the others, on a scale of its own at the right."""

    kind: Literal["line", "dots", "backdrop"]
    style: str
    label: str
    xs: list[float]
    ys: list[float | None]


class Box(msgspec.Struct):
    """A box with no `ys` has the full height, and one with no area is a line. Hovering shows its `tip`."""

    xs: Span
    ys: Span | None
    style: str
    tip: str


class Heading(msgspec.Struct):
    """Above the plot goes the first of the `wordings` that there is room for."""

    xs: Span
    wordings: Sequence[str]


class Plot(msgspec.Struct):
    """`legend` maps a label to its style."""

    title: str
    x_name: str
    x: Scale
    y: Scale
    right: Scale | None = None
    series: list[Series] = []
    boxes: list[Box] = []
    headings: list[Heading] = []
    legend: dict[str, str] = {}

    def line(self, points: Sequence[Point], style: str, label: str) -> None:
        self._add("line", points, style, label)

    def dots(self, points: Sequence[Point], style: str, label: str) -> None:
        self._add("dots", points, style, label)

    def backdrop(self, points: Sequence[Point], style: str, label: str) -> None:
        self.right = from_zero(heights(points))
        self._add("backdrop", points, style, label)

    def box(self, xs: Span, ys: Span | None, style: str, label: str = "", tip: str = "") -> None:
        self.boxes.append(Box(xs, ys, style, tip))
        if label:
            self.legend[label] = style

    def heading(self, xs: Span, *wordings: str) -> None:
        self.headings.append(Heading(xs, wordings))

    def _add(self, kind: Literal["line", "dots", "backdrop"], points: Sequence[Point], style: str, label: str) -> None:
        if any(y is not None for _, y in points):
            ys = [None if y is None else float(f"{y:.6g}") for _, y in points]
            self.series.append(Series(kind, style, label, [round(x, 7) for x, _ in points], ys))
            self.legend[f"{label} (right axis)" if kind == "backdrop" else label] = style


def ms(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * seconds


def heights(*lines: Sequence[Point]) -> list[float]:
    return [y for line in lines for _, y in line if y is not None]
