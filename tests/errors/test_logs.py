"""Stack traces as services really log them, read in process."""

import json
import traceback
import tracemalloc
from pathlib import Path

import pytest

from loadgen.analysis.error_causes import error_findings, errors_first
from loadgen.analysis.error_log import ErrorLog, speaks_of_errors
from loadgen.history.operation import Operation
from loadgen.machine import logs
from loadgen.machine.stack_traces import stack_traces
from loadgen.profiler.explain.database import logged_deadlocks
from loadgen.results.findings import Finding
from loadgen.stores.postgres.server_log import PostgresLogReader

GO = """2026/01/02 10:00:00 http: panic serving 127.0.0.1:5012: assignment to entry in nil map
goroutine 7 [running]:
main.recovering.func1()
\t/srv/app/recover.go:9 +0xbf
panic({0x6424e0, 0x6e1a70})
\t/usr/local/go/src/runtime/panic.go:890 +0x262
github.com/lib/pq.(*conn).query(0xc000, {0x1, 0x2})
\t/home/u/go/pkg/mod/github.com/lib/pq@v1.10.7/conn.go:40 +0x1d
main.(*Shop).add({0x6e3f58?, 0xc0001a0000?}, 0x0?)
\t/srv/app/main.go:21 +0x2e
net/http.HandlerFunc.ServeHTTP(0x0?, {0x6e3f58?, 0xc0001a0000?}, 0x0?)
\t/usr/local/go/src/net/http/server.go:2109 +0x2f
"""
GIN = """2026/01/02 10:00:00 [Recovery] 2026/01/02 - 10:00:00 panic recovered:
assignment to entry in nil map
/usr/local/go/src/runtime/map_faststr.go:203 (0x412f6c)
\tmapassign_faststr: panic(plainError("assignment to entry in nil map"))
/srv/app/main.go:21 (0x7345a4)
\tadd: counts[name]++
"""
NODE = """/srv/app/node_modules/pg/lib/client.js:526
error: relation "nothing" does not exist
    at /srv/app/node_modules/pg/lib/client.js:526:17
    at new Promise (<anonymous>)
    at process.processTicksAndRejections (node:internal/process/task_queues:95:5)
    at async add (file:///srv/app/app.mjs:21:3) {
  length: 106,
}
"""


def inner():
    raise KeyError("first")


def chained():
    try:
        inner()
    except KeyError as error:
        raise ValueError("last\nDETAIL: more") from error


def grouped():
    try:
        chained()
    except ValueError as error:
        member = error
    raise ExceptionGroup("several", [ExceptionGroup("within", [member])])


def logged(function):
    try:
        function()
    except Exception:
        return traceback.format_exc()


def found(text, paths=("/add",), postgres="", **options):
    log = ErrorLog([Path("/srv/app")])
    log.add_answers(Operation(path[1:], 0, 0, "GET", path, "unknown", 500, 0, 0) for path in paths)
    log.add_service_log(text.splitlines())
    log.add_store_log(PostgresLogReader(), postgres.splitlines())
    return error_findings(log, **options)


DRESSES = {
    "plain": lambda text: text,
    "first line prefixed": lambda text: f"[2026-01-02 10:00:00] ERROR in app: {text}",
    "each line prefixed": lambda text: "".join(f"10:00:00 web.1  | {line}\n" for line in text.splitlines()),
    "coloured": lambda text: "".join(f"\x1b[31m{line}\x1b[0m\r\n" for line in text.splitlines()),
    "json": lambda text: json.dumps({"level": "error", "msg": "failed", "err": {"stack": text}}) + "\n",
}


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize(
    ("text", "exception", "file", "line"),
    [
        (logged(chained), "ValueError: last", __file__, chained.__code__.co_firstlineno + 4),
        (logged(grouped), "ValueError: last", __file__, chained.__code__.co_firstlineno + 4),
        (GO, "panic: assignment to entry in nil map", "/srv/app/main.go", 21),
        (NODE, 'error: relation "nothing" does not exist', "/srv/app/app.mjs", 21),
    ],
    ids=["chain", "group", "go", "node"],
)
def test_the_last_exception_and_the_users_line(dress, text, exception, file, line):
    [finding] = found(f'started\n{DRESSES[dress](text)}"GET /add HTTP/1.1" 500\n' * 3, ["/add"] * 3)
    assert (finding.file, finding.line) == (file, line)
    assert finding.message.startswith(f"`{exception}`") and "3 times" in finding.message


def test_a_trace_that_lost_the_users_frame_counts_with_its_twin():
    lost = NODE.replace("/srv/app/app.mjs", "/srv/app/node_modules/orm.js")
    [finding] = found(lost * 2 + NODE, ["/add"] * 3)
    assert finding.file == "/srv/app/app.mjs" and "3 times" in finding.message
    assert len(found(lost.replace("relation", "column") + NODE, ["/add"] * 2)) == 2


def test_gin():
    [finding] = found(GIN)
    assert (finding.file, finding.line) == ("/srv/app/main.go", 21) and "nil map" in finding.message


def test_a_member_of_a_group_with_no_stack_takes_the_groups_line():
    def raises():
        raise ExceptionGroup("several", [OSError("disk")])

    [finding] = found(logged(raises))
    assert finding.message.startswith("`OSError: disk`") and finding.line == raises.__code__.co_firstlineno + 1


def test_an_operation_is_named_by_the_error_line_and_not_by_an_access_line():
    text = f'Internal Server Error: /b\n{logged(inner)}"GET /a HTTP/1.1" 500\n{logged(chained)}'
    assert [finding.operation for finding in found(text, ["/a", "/b"])] == ["b", None]


def test_a_service_that_logs_no_trace():
    assert "logged nothing" in found('"GET /error HTTP/1.1" 500\n')[0].message
    assert found("", tolerated=True) == []
    [finding] = found("10:00:01 error: pq: no row 1\n10:00:02 error: pq: no row 2\n")
    assert "no stack trace" in finding.message and "2 lines like `10:00:01 error: pq: no row 1`" in finding.message


def test_only_the_matching_postgres_error_is_given():
    postgres = (
        "t [1] ERROR:  division by zero\nt [1] STATEMENT:  select 1 / 0\n" * 2
        + 't [2] ERROR:  relation "nothing" does not exist at character 15\n'
        + "t [2] STATEMENT:  select *\n\tfrom nothing where a = 'private'\nt [3] LOG:  other\n"
    )
    assert [each.sql for each in found(NODE, postgres=postgres)[0].statements] == ["select * from nothing where a = ?"]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('invalid input syntax for type uuid: "a "private" b"', "invalid input syntax for type uuid: ?"),
        ('value "private" is out of range for type integer', "value ? is out of range for type integer"),
        ('invalid input value for enum mood: "private"', "invalid input value for enum mood: ?"),
        ('null value in column "a" of relation "t" violates not-null constraint', None),
        ('duplicate key value violates unique constraint "t_pkey"', None),
    ],
)
def test_postgres_names_stay_in_a_finding_and_values_do_not(message, shown):
    trace = f'Traceback (most recent call last):\n  File "/srv/app/a.py", line 1, in f\nDataError: {message}\n'
    [finding] = found(f"{trace}DETAIL:  Key (a)=(private) exists.\n", postgres=f"t [1] ERROR:  {message}\n")
    assert finding.message.count(shown or message) == 2 and "private" not in finding.message


@pytest.mark.parametrize(("said", "kept"), [("invalid input syntax for type integer", False), ("no such coupon", True)])
def test_a_log_line_or_an_answer_loses_only_a_value_that_postgres_quoted(said, kept):
    log, message = ErrorLog([Path("/srv/app")]), f'{said}: "private"'
    log.add_answers([Operation("add", 0, 0, "GET", "/add", "unknown", 500, 0, 0, body=json.dumps({"error": message}))])
    log.add_service_log([f"error: {message}"])
    log.add_store_log(PostgresLogReader(), ['t [1] ERROR:  invalid input syntax for type integer: "other"'])
    [finding] = error_findings(log)
    assert finding.message.count("private") == 2 * kept and f"`error: {said}: " in finding.message


def test_a_deadlocks_statements_have_no_values():
    log = "DETAIL:  Process 1 waits for ShareLock on x\n\tProcess 1: update t set a = 'private' where id = 4242\n"
    finding = logged_deadlocks("postgres", PostgresLogReader().deadlocks(log))
    assert [each.sql for each in finding.statements] == ["update t set a = ? where id = ?"]


def test_a_symptom_ranks_below_its_cause():
    pool, cpu = Finding(kind="pool", message=""), Finding(kind="cpu", message="")
    bug, symptom = (
        Finding(kind="error", file="a.py", message=each) for each in ("`KeyError`", "`TimeoutError: QueuePool limit`")
    )
    assert errors_first([pool, cpu, symptom, bug]) == [bug, pool, symptom, cpu]
    silent = Finding(kind="error", message="The service logged nothing")
    assert errors_first([pool, silent, bug]) == [bug, silent, pool]
    assert errors_first([cpu, pool, symptom]) == [symptom, cpu, pool]


def test_a_long_log_is_read_in_little_memory_and_only_until_the_time_is_up(tmp_path):
    access = '127.0.0.1 "GET /add HTTP/1.1" 200\n' * 500_000
    (path := tmp_path / "log").write_text(f"{access}{logged(chained)}{'x' * 2**24}\n{access}")
    tracemalloc.start()
    excerpt = logs.Excerpt(path, 0, seconds=100)
    traces = list(stack_traces(excerpt.lines(speaks_of_errors)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [trace.exception for trace in traces] == ["ValueError: last"] and excerpt.whole and peak < 12 * 2**20
    hurried = logs.Excerpt(path, 0, seconds=0)
    assert not list(hurried.lines(speaks_of_errors)) and not hurried.whole
