import io
import time

import msgspec
import pytest
from rich.console import Console

from loadgen import Operation, Shape
from loadgen.cli.progress import PlainLines, plain_line, table
from loadgen.runner.live import MOST_ROWS, LiveFigures, Snapshot
from tests.servers import wait_until

LOAD = Shape(users=[(10, 5), (50, 5)])


def lines(name, latencies, **fields):
    outcome = "unknown" if fields else "ok"
    operations = [Operation(name, 0, 0, "GET", "/", outcome, 200, 1, 1 + each, **fields) for each in latencies]
    return msgspec.json.Encoder().encode_lines(operations)


def test_rate_and_p95_are_recent_and_counts_are_of_the_whole_round():
    figures = LiveFigures(str)
    figures.add(lines("read", [9.0] * 500, error="5xx"))
    figures.add(lines("hop", [9.0], incidental=True) + lines("read", [9.0], allowed=True))
    for second in range(1, 11):
        figures.add(lines("read", [each / 1000 for each in range(1000)]))
        (row,), total = figures.rows(second)
    assert (row.requests, row.errors, row.not_ok, total.requests) == (10_501, 500, 500, 10_501)
    assert (row.per_second, row.p95_s) == (1000, pytest.approx(0.95, abs=0.02))
    assert figures.rows(20)[0][0].p95_s is None


def test_thousands_of_names_make_few_rows_and_stay_text():
    figures = LiveFigures(lambda name: name.replace("hunter2", "***"))
    figures.add(lines("\x1b[2J[red]hunter2\n", [0.1], error="timeout"))
    figures.add(b"".join(lines(f"/item/{index}", [0.1]) for index in range(3000)))
    rows, total = figures.rows(12)
    assert len(rows) == MOST_ROWS + 1
    assert sum(row.requests for row in rows) == total.requests == 3001
    snapshot = Snapshot("fast: round 0", LOAD, 12, 5, rows, total)
    console = Console(file=io.StringIO(), width=80)
    console.print(table(snapshot, 80))
    assert console.file.getvalue().splitlines()[1].startswith(r"\x1b[2J[red]*** ")
    assert plain_line(snapshot) == (
        "fast: round 0: 12 of 60 s, step 2 of 2, 5 users, 3,001 requests, 250 a second, p95 100 ms, 1 not ok, "
        r"1 error (1 in \x1b[2J[red]***)"
    )


def test_without_a_terminal_a_silence_is_broken_and_only_a_silence():
    output = io.StringIO()
    progress = PlainLines(Console(file=output), longest_silence_s=0.02)
    with progress.showing():
        progress.status("fast: starting")
        wait_until(lambda: output.getvalue().count("s] fast: starting\n") >= 2)
        with progress.aside():
            before = output.getvalue()
            time.sleep(0.06)
            assert output.getvalue() == before
