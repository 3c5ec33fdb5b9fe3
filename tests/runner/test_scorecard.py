from types import SimpleNamespace

import pytest

from loadgen import Burst, Limits, Variant
from loadgen.results.judgement import failed, inconclusive, passed, untested
from loadgen.runner.scorecard import Scorecard

JUDGEMENTS = {"+": passed(""), "-": failed("", expected=1, observed=2), "?": inconclusive(""), ".": untested("")}


@pytest.mark.parametrize(
    ("rounds", "verdict", "round"),
    [
        ("++", "pass", None),
        ("+?+", "inconclusive", 1),
        ("?-+-", "fail", 1),
        (".+.", "pass", None),
        ("..", "inconclusive", None),
        (".?+", "inconclusive", 1),
        ("", "inconclusive", None),
    ],
)
def test_the_worst_round_counts_and_one_that_tested_nothing_gives_way(rounds, verdict, round):
    card = Scorecard(SimpleNamespace(name="v", variant=Variant(), timed=False), Burst(), Limits(), "")
    for index, mark in enumerate(rounds):
        card.judge("check", JUDGEMENTS[mark], index)
    assert card.result().verdict != "pass"
    card.running = False
    assert (card.result().verdict, next((check.round for check in card.result().checks), None)) == (verdict, round)
