import dataclasses
import json
import re
from pathlib import Path

import pytest

from loadgen import LoadgenError, checks
from loadgen.checks import audit
from tests.checks.replay import op, replay, source


def own(returns=None, **methods):
    async def judge(self, state):
        return returns

    return type("Own", (checks.Check,), {"judge": judge} | methods)()


def crash(*_):
    raise KeyError("oops")


async def later(self, state=None):
    return checks.passed("fine")


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (own(reset=crash), "KeyError: 'oops'"),
        (own(reset=later), "remove `async`"),
        (own(fresh=crash), "KeyError: 'oops'"),
        (own(fresh=lambda self: None), "fresh() returned None"),
        (own(before=crash), "before the round"),
        (own(__init__=lambda self: None), "super().__init__"),
        (own(rule=property(crash)), "KeyError: 'oops'"),
        (own(judge=lambda self, state: checks.passed("fine")), "add `async`"),
        (own(None), "returned None"),
        (own(True), "returned True"),
        (own(checks.Judgement("ok", "fine")), "verdict 'ok'"),
        (own(checks.passed(5)), "give text"),
        (own(checks.passed("fine", examined="all")), "give a count"),
        (own(checks.failed("no", expected=1, observed=2, operations=["a key"])), "state.history"),
        (own(checks.passed("fine", examined=0)), "nothing to examine"),
    ],
)
def test_a_mistake_in_a_check_is_inconclusive(check, words, tmp_path):
    judgement = replay(check, [op()], folder=tmp_path)
    assert (judgement.verdict, words in judgement.message) == ("inconclusive", True), judgement


def test_a_sound_check_keeps_its_verdict():
    assert replay(own(judge=later), [op()]).verdict == "pass"
    judgement = replay(own(checks.Judgement("fail", "no", 1, 2, (op(),))), [op()])
    assert (judgement.verdict, judgement.expected, judgement.operations) == ("fail", "1", [op()])


def test_a_check_may_be_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Own(checks.Check):
        operations: str
        name: str
        judge = later

    assert replay(Own("op", "own"), [op()]).verdict == "pass"


def test_a_source_serves_a_check_of_ones_own():
    async def judge(self, state):
        level = await checks.Source(owner=self, read=lambda state: {"a": {"n": 3}}, field="a.n").number(state)
        return checks.passed(f"it is {level}", examined=1)

    assert replay(own(judge=judge), [op()]).message == "it is 3"


@pytest.mark.parametrize(("after", "verdict"), [(6, "pass"), (4, "fail")])
def test_the_check_in_the_docs_works(after, verdict):
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()
    names = {"checks": checks}
    exec(re.search(r"class NeverShrinks.*?(?=scenario\.check)", page, re.DOTALL)[0], names)
    assert replay(names["NeverShrinks"](read=source(5, after)), [op()]).verdict == verdict


def test_a_mistyped_source_argument_is_named():
    with pytest.raises(LoadgenError, match=r"Counter takes no sqll=\. Did you mean 'sql'"):
        checks.Counter(sqll="select 1")


def test_what_is_saved_is_redacted_and_bounded(tmp_path):
    stored = {"note": "x" * 1995 + "s3cr3t-value", "password": "hunter2", **dict.fromkeys(map(str, range(50_000)), 1)}
    replay(checks.ExactlyOnce(read=source({}, stored)), [op(key=1)], folder=tmp_path, secrets=["s3cr3t-value"])
    text = (tmp_path / audit.FILE_NAME).read_text()
    before, after = map(json.loads, text.splitlines())
    assert (before["when"], after["verdict"]) == ("before", "fail")
    assert (after["reads"][0]["size"], after["reads"][0]["truncated"]) == (50_002, True)
    assert len(text) < 2 * audit.MOST_CHARACTERS_IN_A_LINE
    assert "s3cr" not in text and "hunter2" not in text


def test_a_credential_that_is_learned_later_is_masked_in_what_was_saved(tmp_path):
    def read(state):
        if state.history:
            state.stage.workspace.redactor.learn(["Zq81hV0pLm3xw"])
        return {"owner": "Zq81hV0pLm3xw"}

    replay(checks.ExactlyOnce(read=read), [op(key=1)], folder=tmp_path)
    text = (tmp_path / audit.FILE_NAME).read_text()
    assert (text.count("owner"), text.count("Zq81hV0pLm3xw")) == (2, 0)
