"""Whose a step is, how it is shown, and how repeats fold: on made-up steps."""

import itertools
import random

import pytest

from loadgen.history.operation import Operation
from loadgen.probe.code import Frame
from loadgen.probe.locate import Sender
from loadgen.report.waterfall import fold, totals
from loadgen.results.steps import StoreStep
from loadgen.results.trace import TracedRequest
from loadgen.stores.kinds import meaning
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import IdleWork, Seen, attribute, choose, transactions

POLL = "SELECT id FROM jobs WHERE due < 5"


def seen(text, at=0.0, connection=1, line=None, **fields):
    frame = Frame("app.py", line, "view")
    wire = WireStep(store="postgres", text=text, started=at, finished=at, connection=connection, **fields)
    return Seen(wire, Sender(frame, None, (frame,)) if line else None)


def requests(steps, idle=(), status=200):
    outcome = "ok" if status == 200 else "failed"
    operations = [Operation(name, 0, 0, "GET", "/", outcome, status, at, at + 1) for name, at in (("a", 0), ("b", 2))]
    return attribute("task", operations, 0.0, steps, IdleWork(idle, 10.0))


def texts(steps):
    return [step.wire.text for step in steps]


def test_a_step_after_the_answer_is_not_the_next_requests():
    first, second = requests([seen("SELECT 1", 0.5), seen("DELETE FROM a", 1.5), seen("TABLE b", 2.5)])
    assert [texts(each) for each in (first.steps, first.later, second.steps)] == [
        ["SELECT 1"],
        ["DELETE FROM a"],
        ["TABLE b"],
    ]


def test_a_request_keeps_the_begin_and_commit_that_a_poller_also_sends():
    polling = [seen(text, 0.5, connection=2) for text in ("BEGIN", POLL, "COMMIT")]
    own = [seen(text, 0.5) for text in ("BEGIN", "TABLE a", "COMMIT")]
    assert requests([*itertools.chain(*zip(polling, own, strict=True))], idle=polling)[0].steps == own


def test_a_pollers_statement_is_the_requests_where_its_line_or_its_count_says_so():
    from_view, from_poller = seen(POLL, 0.5, line=7), seen(POLL, 0.6, line=9)
    assert requests([from_view, from_poller], idle=[from_poller])[0].steps == [from_view]
    assert len(requests([seen(POLL, 0.5) for _ in range(8)], idle=[seen(POLL)])[0].steps) == 8
    assert not requests([seen(POLL, 0.5)], idle=[seen(POLL)])[0].steps


def test_a_poll_that_finds_a_job_is_background_work():
    job = [seen(text, 0.5, line=line) for line, text in enumerate(("BEGIN", POLL, "DELETE FROM jobs", "COMMIT"), 1)]
    first, _ = requests(job, idle=[job[0], job[1], job[3]])
    assert (first.steps, first.later) == ([], job)


def test_after_requests_only_what_recurs_and_changes_nothing_is_learnt_as_idle():
    steps = [seen(text, at, rows=1) for at in (0, 0.5) for text in (POLL, "DELETE FROM a")]
    steps += [seen("TABLE b", 0.5), seen("TABLE b", 0.51)]
    assert texts(IdleWork([], 1.0).and_polls_in(steps).steps) == [POLL, POLL]


def test_transactions_on_two_connections_stay_apart():
    script = [("BEGIN", 1), ("TABLE a", 2), ("SAVEPOINT s", 1), ("ROLLBACK TO s", 1), ("COMMIT", 1), ("TABLE b", 1)]
    groups = transactions(seen(text, connection=connection) for text, connection in script)
    assert list(map(texts, groups)) == [["BEGIN", "SAVEPOINT s", "ROLLBACK TO s", "COMMIT"], ["TABLE a"], ["TABLE b"]]


def test_the_warm_up_is_shown_only_where_the_next_run_was_refused():
    assert [each.cold for each in choose(requests([]), requests([], status=409))] == [True, True]
    assert [each.cold for each in choose(requests([], status=409), requests([], status=409))] == [False, False]


def test_a_drivers_first_look_at_the_server_is_not_reported_as_hidden_work():
    cold = [seen(text, 0.5) for text in ("SET timezone = 'UTC'", "SELECT oid FROM pg_type", "TABLE a", "TABLE b")]
    assert texts(choose(requests(cold), requests([seen("TABLE b", 0.5)]))[0].warm_up_only) == ["TABLE a"]


@pytest.mark.parametrize(
    ("store", "text", "parameters", "shown"),
    [
        ("postgres", "UPDATE a SET b = 'mine' /* mine */ WHERE c = $1", ["mine"], "UPDATE a SET b = ? WHERE c = $1"),
        ("redis", "SET", ["key", "mine"], "SET key"),
        ("redis", "EVAL", ["return 'mine'", "1", "key", "mine"], "EVAL key"),
        ("redis", "EVAL", ["return 1", "0", "mine"], "EVAL"),
        ("redis", "XREADGROUP", ["GROUP", "g", "mine", "streams", "key", ">"], "XREADGROUP key"),
        ("redis", "ECHO", ["mine"], "ECHO"),
        ("upstream", "GET /pay?card=mine&mine", [], "GET /pay?card=?"),
    ],
)
def test_values_are_never_shown(store, text, parameters, shown):
    assert meaning(WireStep(store=store, text=text, parameters=parameters)).shown() == shown


@pytest.mark.parametrize(
    ("store", "error", "shown"),
    [
        ("postgres", "P0001: no credit for mine", "P0001: Raise"),
        ("postgres", "ZZ999: mine", "ZZ999: UnknownPostgres"),
        ("postgres", '23505: duplicate key value violates unique constraint "a_pkey"', None),
        ("redis", "ERR unknown command, with args beginning with: 'mine'", "ERR"),
    ],
)
def test_an_error_that_can_quote_a_value_is_only_named(store, error, shown):
    assert meaning(WireStep(store=store, text="", error=error)).shown_error == (shown or error)


def folded(letters):
    rows = fold([StoreStep(store="postgres", text=letter) for letter in letters])
    return " ".join(f"{row.bracket}{len(row.steps)}{row.first.text}" for row in rows)


@pytest.mark.parametrize(
    ("letters", "rows"),
    [
        ("abbbc", "1a 3b 1c"),
        ("xabcabcabca", "1x ┌3a │3b └3c 1a"),
        ("abbbabab", "┌3a └5b"),
        ("aba", "1a 1b 1a"),
        ("", ""),
    ],
)
def test_repeats_and_cycles_fold(letters, rows):
    assert folded(letters) == rows


def test_a_loop_folds_around_another_connections_transaction_and_keeps_its_upstream_call():
    script = [("a", 1), ("x", 2), ("a", 1), ("call", None), ("y", 2), ("b", 1), ("z", 2), ("c", None)]
    steps = [StoreStep(store="upstream" if t == "call" else "postgres", text=t, transaction=n) for t, n in script]
    assert " ".join(row.first.text * len(row.steps) for row in fold(steps)) == "aa call b x y z c"


def test_folding_loses_and_doubles_no_step():
    chance = random.Random(1)
    for _ in range(200):
        steps = [StoreStep(store="redis", text=chance.choice("abc"), rows=n) for n in range(chance.randrange(40))]
        rows = fold(steps)
        assert sorted(step.rows for row in rows for step in row.steps) == list(range(len(steps)))
        assert all(len({step.text for step in row.steps}) == 1 for row in rows)


def test_steps_that_overlap_count_once():
    steps = [StoreStep(store="upstream", text="GET /", started_s=at, duration_s=0.02) for at in (0.0, 0.01)]
    request = TracedRequest(name="a", method="GET", path="/", status=200, latency_s=0.05, steps=steps)
    assert totals(request) == "2 upstream calls (30.0 ms); 20.0 ms outside the stores"
