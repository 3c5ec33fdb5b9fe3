import inspect

import pytest

from loadgen import checks

MODES = ["idle", "refusing", "log-in"]
READY_MADE = [name for name, kind in vars(checks).items() if inspect.isclass(kind) and checks.Check in kind.mro()[1:]]


@pytest.mark.parametrize("mode", MODES)
def test_no_check_passes_a_service_that_does_no_work(finished, mode):
    verdicts = finished("hollow").verdicts(mode)
    names = [*READY_MADE, "invariant", "own", "AtMostOk, at the crowd", "Conserved, in SQL"]
    assert len(READY_MADE) == 13
    assert [name for name in names if verdicts[name] == "pass"] == []


def test_a_lone_total_passes_only_on_real_answers_and_says_what_it_cannot_show(finished):
    found = [finished("hollow").checks(mode)["lone total"] for mode in MODES]
    assert [check["verdict"] for check in found] == ["pass", "inconclusive", "inconclusive"]
    assert "cannot show that anything moved" in found[0]["message"]
    assert "log-in page" in found[2]["message"]


def test_an_unused_store_is_named_with_the_line_to_add(finished):
    assert '"DATABASE_URL": "{postgres}"' in finished("hollow").checks("idle")["invariant"]["message"]
