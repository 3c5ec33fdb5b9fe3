"""Which differences between variants are real, and how the reports give them."""

import asyncio

from loadgen.commands.capacity.sizing import compare_sizes
from loadgen.report import tables
from loadgen.report.html.page import page
from loadgen.report.junit import junit
from loadgen.report.markdown import summary
from loadgen.results.capacity import Capacity
from loadgen.results.result import Result


def sized(**variants):
    """Each variant has the range that its search found, and the rate that it carries when it is tried again."""
    searches = [
        Capacity(per_second=low, low=low, high=high, range_low=low, range_high=high, variant=name, verdict="pass")
        for name, (low, high, _) in variants.items()
    ]

    def carrying(rate):
        async def try_again(level):
            return "pass" if level <= rate else "fail"

        return try_again

    asyncio.run(compare_sizes(searches, {name: carrying(each[2]) for name, each in variants.items()}))
    return searches


def test_a_difference_is_real_only_if_the_ranges_are_apart():
    four, one, two = sized(four=(198, 210, 200), one=(100, 104, 100), two=(195, 202, 200))
    assert (one.more_than, two.more_than, four.more_than) == (None, "one", "one")
    assert two.difference == "real: 1.88 to 2.02 times one"
    assert four.difference.startswith("not shown to differ from two: their ranges overlap; real")


def test_a_difference_that_does_not_repeat_is_not_real_and_widens_the_range():
    slowed, twin = sized(slowed=(100, 104, 200), twin=(200, 208, 200))
    assert (twin.more_than, slowed.range_high) == (None, 144)
    assert "tried again at 144, slowed held" in twin.difference


def test_nothing_is_shown_to_beat_a_lower_bound():
    assert sized(unbounded=(100, None, 100), other=(200, 208, 200))[1].more_than is None


def test_every_report_has_the_table(tmp_path):
    searches = sized(one=(100, 104, 100), two=(195, 202, 200))
    result = Result(verdict="pass", command="capacity", complete=True, sizing=searches)
    assert [row[3] for row in tables.sizing(result).rows] == ["100 to 104", "195 to 202"]
    for report in (summary(result), junit(result), page(result, tmp_path, tmp_path)):
        assert "2.02 times one" in report
