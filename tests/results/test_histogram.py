import math
import random

import pytest

from loadgen.results.histogram import Histogram


@pytest.mark.parametrize("precision", [0.01, 0.001])
def test_a_percentile_of_merged_histograms_is_within_their_precision(precision):
    chance = random.Random(1)
    durations = [chance.lognormvariate(-5, 2) for _ in range(2000)]
    whole, part = Histogram(precision), Histogram(precision)
    whole.add(durations[:500])
    part.add(durations[500:])
    whole.absorb(part)
    for percent in (1, 50, 95, 99, 100):
        exact = sorted(durations)[20 * percent - 1]
        assert abs(math.log(whole.percentile(percent) / exact)) <= precision
