"""junit.xml, summary.md and brief.md, as a parser of each reads them."""

import random
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from loadgen.report import markup
from loadgen.report.brief import brief
from loadgen.report.junit import junit
from loadgen.report.tables import Table
from loadgen.report.verdicts import as_it_stands
from loadgen.results.comparison import Comparison
from loadgen.results.folder import RunFolder
from loadgen.results.result import CheckResult, Result, VariantResult

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def variant(name, verdict, **fields):
    checks = [
        CheckResult(name="a", verdict="pass", message="held"),
        CheckResult(name="b", verdict=verdict, message="m"),
    ]
    return VariantResult(name=name, verdict=verdict, checks=checks, **fields)


def result(verdict, *variants, complete=True, **fields):
    return Result(verdict=verdict, scenario="s", complete=complete, variants=list(variants), **fields)


def comparison(verdict):
    return Comparison(ratio=1, low=0.8, high=1.2, verdict=verdict, baseline="old", candidate="new", tolerance=0.1)


def not_passed(result):
    root = ElementTree.fromstring(junit(as_it_stands(result)))
    cases = {f"{case.get('classname')}.{case.get('name')}": case[0].tag for case in root.iter("testcase")}
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(root.get(total)) == sum(int(suite.get(total)) for suite in root) == list(cases.values()).count(tag)
    assert int(root.get("tests")) == len(cases)
    return {name: tag for name, tag in cases.items() if tag != "system-out"}


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (result("pass", variant("v", "pass")), {}),
        (result("fail", variant("v", "fail")), {"s.verdict": "failure", "s.v.b": "failure"}),
        (result("inconclusive", variant("v", "inconclusive")), {"s.verdict": "error", "s.v.b": "error"}),
        (result("pass", complete=False), {"s.verdict": "error", "s.finished": "error"}),
        (
            result("fail", variant("done", "pass"), variant("v", "fail"), complete=False),
            {"s.verdict": "failure", "s.finished": "error", "s.v.a": "error", "s.v.b": "failure"},
        ),
        (
            result("inconclusive", VariantResult(name="v", verdict="inconclusive")),
            {"s.verdict": "error", "s.v.finished": "error"},
        ),
        (
            result(
                "inconclusive", variant("old", "pass"), variant("new", "pass"), comparison=comparison("inconclusive")
            ),
            {"s.verdict": "error", "s.comparison": "error"},
        ),
        (
            result("pass", variant("old", "fail"), variant("new", "pass"), comparison=comparison("pass")),
            {"s.old.b": "skipped"},
        ),
        (
            result("fail", variant("old", "pass"), variant("new", "fail"), comparison=comparison("pass")),
            {"s.verdict": "failure", "s.new.b": "failure"},
        ),
        (result("pass", variant("v", "fail", expect_fail=["b"]), command="demo"), {"s.v.b": "skipped"}),
        (result("fail", variant("v", "fail", expect_fail=["b"])), {"s.verdict": "failure", "s.v.b": "failure"}),
    ],
)
def test_junit_is_green_only_for_a_pass(run, expected):
    assert not_passed(run) == expected


def test_a_brief_has_all_that_a_fix_needs(stored):
    run = RunFolder(stored).read_result()
    naive, text = run.variants[0], brief(run)
    check = naive.problems()[0]
    assert [line for line in text.splitlines() if line.startswith("## ")] == ["## naive fails no lost hits"]
    facts = [
        check.rule,
        check.expected,
        check.observed,
        check.source,
        "python -m uvicorn hits:app --port $PORT",
        naive.repeat,
    ]
    for fact in [*facts, f"user {check.operations[0].user}: POST /hits", "1 process", "errors (holds now)"]:
        assert fact in text
    assert f"Throughput: {naive.throughput:,.0f} ok a second" in text


def test_a_brief_calls_only_a_pass_nothing_to_fix():
    run = result("pass", variant("v", "pass"))
    assert "nothing to fix" in brief(run)
    assert "this is no pass" in brief(as_it_stands(replace(run, complete=False)))


def test_hostile_text_stays_text(gossip):
    folder, output = gossip
    reports = {name: (folder / name).read_text() for name in ("report.html", "junit.xml", "summary.md", "brief.md")}
    for text in (output, *reports.values()):
        assert "\x1b" not in text and "\x07" not in text and "x1b" in text
    root = ElementTree.fromstring(reports["junit.xml"])
    assert {element.tag for element in root.iter()} == {"testsuites", "testsuite", "testcase", "failure"}
    for name in ("summary.md", "brief.md"):
        page = MARKDOWN.render(reports[name])
        assert "&lt;script&gt;" in page
        for tag in ("<script", "<img", "<a ", "<strong>b", "heading</h1>"):
            assert tag not in page


def test_any_text_comes_out_of_markdown_as_it_went_in():
    chance = random.Random(1)
    pieces = [*"\\`*_[]()<>&|~#!-+=.:1a ", "```", "<b>", "&amp;", "1. ", "---", "http://"]
    for _ in range(1000):
        text = " ".join("".join(chance.choices(pieces, k=chance.randint(1, 8))).split()) or "a"
        written = [
            markup.plain(text),
            markup.bullets([markup.plain(text)]),
            f"## {markup.plain(text)}",
            f"> {markup.code(text)}",
            markup.table(Table([text], [[text]])),
        ]
        tokens = MARKDOWN.parse(markup.document([*written, markup.fenced(f"{text}\n{text}")]))
        inline = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
        assert inline == [[("text", text)]] * 3 + [[("code_inline", text)]] + [[("text", text)]] * 2
        quoting = MARKDOWN.parse(markup.with_code(text))[1].children
        assert {child.type for child in quoting} <= {"text", "code_inline"}
        assert tokens[-1].content == f"{text}\n{text}\n"
