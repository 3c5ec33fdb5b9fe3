"""Thins out a figure's points for a chart."""

import math
from collections.abc import Sequence

from loadgen.results.own_figures import Course
from loadgen.results.result import RoundResult

_MOST_STRETCHES = 100


def course_of(round: RoundResult, points: Sequence[tuple[float, float]]) -> Course:
    """Keeps the lowest and the highest point of each stretch, so that no peak is lost. Times are the history's."""
    width, kept = max(1, math.ceil(len(points) / _MOST_STRETCHES)), set[tuple[float, float]]()
    for start in range(0, len(points), width):
        stretch = sorted(points[start : start + width], key=lambda point: point[1])
        kept |= {stretch[0], stretch[-1]}
    moved = [(float(f"{max(0.0, at_s - round.started_s):.3f}"), level) for at_s, level in sorted(kept)]
    return Course(folder=round.folder, round=round.index, points=moved)
