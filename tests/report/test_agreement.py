"""A report gives each verdict and figure once, and says what it is a figure of."""

import html
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from loadgen import Burst, Limits, Steady, Variant, checks
from loadgen.analysis.tally import Tally
from loadgen.analysis.timeline import RoundSeries
from loadgen.report import tables
from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.html.navigation import Navigation
from loadgen.report.html.over_time import over_time
from loadgen.report.html.page import page
from loadgen.report.junit import junit
from loadgen.report.markdown import summary
from loadgen.report.tables import Mark
from loadgen.results.folder import RunFolder
from loadgen.results.judgement import failed, passed
from loadgen.results.result import Result
from loadgen.runner.scorecard import Scorecard
from tests.checks.replay import op, replay, source
from tests.runner.cards import answers, judged

STORED = Path(__file__).parent / "stored" / "second-release"


def stored_result(name):
    return RunFolder(STORED / name).read_result()


def words_on(result):
    body = page(result, STORED, STORED).partition("<body>")[2].partition("</footer>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def card_with(*measured):
    """Yields the scorecard as each round is added to it, with the round's index."""
    card = Scorecard(SimpleNamespace(name="v", variant=Variant(), timed=False), Steady(), Limits(), "")
    for round, is_measured in zip(
        judged(Steady(), *[answers("a", {200: 1})] * len(measured)).rounds, measured, strict=True
    ):
        card.add_round(replace(round, measured=is_measured), Tally())
        yield card, round.index


def test_an_operation_that_fails_says_why():
    history = answers("slow", {200: 100}, latency=2) + answers("erring", {500: 1, 200: 1}) + answers("fine", {200: 1})
    variant = judged(Burst(), history, limits=Limits(per={"slow": Limits(p50=1)}))
    table = tables.operations(Result(verdict="fail"), variant)
    assert {row[0]: row[2] for row in table.rows} == {"slow": "p50(slow)", "erring": "errors", "fine": ""}
    assert "why" not in tables.operations(Result(verdict="pass"), judged(Burst(), answers("fine", {200: 2}))).headers


def test_a_comparison_gives_an_operation_one_verdict_one_p95_and_one_interval():
    result = stored_result("compare")
    comparison, candidate = result.comparison, result.variants[1]
    for variant in result.variants:
        assert not {"verdict", "median", "p95"} & set(tables.operations(result, variant).headers)
    assert summary(result).count("median latency") == words_on(result).count("p99 latency") == 1
    assert 'name="operation ' not in junit(result)
    assert f"({comparison.operations[0].p95.bounds})" in summary(result)

    last = comparison.operations[-1].name
    broke = [
        replace(each, verdict="fail", problems=["sold once"]) for each in candidate.operations if each.name == last
    ]
    name, verdict, why, *_ = comparison_tables.operations(comparison, [replace(candidate, operations=broke)]).rows[0]
    assert (name, verdict) == (last, Mark("fail")) and why.startswith("sold once")


def test_a_pass_quotes_a_measured_round_and_adds_up_its_asserts():
    for card, index in card_with(False, True, True):
        card.judge("count", passed(f"changed by {10**index}", examined=10**index), index)
        card.judge("tasks", passed(f"{10**index} asserts held", examined=10**index), index)
    count, tasks, *_ = (result := card.result()).checks
    assert (count.message, count.examined) == ("changed by 10 (figures from round 1)", 111)
    assert tasks.message == "111 asserts held"
    assert ["requests in warm-ups", "1"] in tables.scorecard(Result(verdict="pass"), "", [result]).rows


def test_a_failure_in_a_warm_up_stands():
    for card, index in card_with(False, True):
        card.judge("count", passed("held") if index else failed("broke", expected=1, observed=2), index)
    assert (card.result().checks[0].message, card.result().checks[0].round) == ("broke", 0)


@pytest.mark.parametrize(("warm_ups", "shaded"), [([0], [(0, 0.5)]), ([], [])])
def test_a_capacity_stage_shades_only_its_warm_up(warm_ups, shaded):
    result = stored_result("capacity")
    step = result.capacity.steps[0]
    step.warm_ups = warm_ups
    rounds = [RoundSeries(step.folder, index, index, seconds, [], []) for index, seconds in enumerate([0.5, 3])]
    for plot in over_time(rounds, warm_ups=Navigation(result).stages[step.folder].warm_ups):
        assert [box.xs for box in plot.boxes if box.style == "shade"] == shaded


def test_evidence_marks_the_keys_at_fault_and_says_that_it_is_a_sample():
    history = [op(keys=tuple(range(100))), op(key=100)]
    judgement = replay(checks.ExactlyOnce(read=source([], [*range(77), *range(78, 101), 100])), history)
    ((card, index),) = card_with(True)
    card.judge("stored once", judgement, index)
    result = Result(verdict="fail", variants=[card.result()])
    assert {each.key: each.problem for each in judgement.at_fault} == {77: "lost", 100: "duplicated"}
    assert all(words in words_on(result) for words in ("77 lost 0, 1, 2", "100 duplicated", "A sample of the requests"))
    assert "[key 77: lost]" in junit(result) and "A sample of the requests" in junit(result)


def test_a_limit_that_is_not_by_key_blames_no_key():
    history = [op(key="a"), op(key="a")]
    assert [each.key for each in replay(checks.AtMostOk(per_key=True), history).at_fault] == ["a"]
    assert replay(checks.AtMostOk(), history).at_fault == []


def test_a_workers_share_is_not_called_request_time():
    result = stored_result("profile")
    result.findings = [replace(result.findings[0], process="billing", in_worker=True)]
    assert "87% of billing's time" in words_on(result)


def test_variants_under_different_loads_each_name_theirs():
    result = stored_result("run")
    assert "for naive" not in words_on(result)
    result.variants[1].load = "66 tasks a second"
    assert "Load: for naive, bursts of 4 users, 1 round; for atomic, 66 tasks a second" in words_on(result)


def test_a_profile_has_its_findings_in_the_headline():
    headline = words_on(stored_result("profile")).partition("Repeat this run")[0]
    assert "n-plus-one blog.py:20 in front_page, 87% of request time" in headline
