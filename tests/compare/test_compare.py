"""The timed loads here are rates where they can be: a rate catches up after a stall, where a closed loop sends nothing.

Which method the pilot picks depends on the machine, so test_fairness.py tests that choice on known figures.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from typer.testing import CliRunner

from loadgen import Burst, Rate, Steady
from loadgen.cli.commands import make_app
from loadgen.commands.compare.baseline_and_candidate import Named, make_sides
from loadgen.commands.compare.launch import launch, play_both
from loadgen.commands.compare.paired_runs import Pairs
from loadgen.commands.compare.statistics.fairness import Choice
from loadgen.commands.compare.statistics.paired import draw_order
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.drive.messages import Slices
from loadgen.drive.pacing import slice_lengths
from loadgen.errors import UsageError
from loadgen.results.result import Result
from loadgen.runner.context import execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

SERVICE = """
    import asyncio, itertools, os, sys

    MODE = os.environ.get("MODE")
    lock, count = asyncio.Lock(), itertools.count()
    # Long enough that a busy machine's hiccups stay far below the tolerances.
    WAIT_S = {"hangs": 60, "wrong": 0.01, "fast": 0.02}.get(MODE, 0.06)
    if MODE == "shares":
        database = open("shared.db", "r+")

    async def serve(reader, writer):
        try:
            while head := await reader.readuntil(b"\\r\\n\\r\\n"):
                if MODE == "locked" and b"/search" in head:
                    async with lock:
                        await asyncio.sleep(0.04)
                else:
                    await asyncio.sleep(WAIT_S)
                status = b"404" if MODE == "refuses" else b"429" if MODE == "wrong" and next(count) % 4 == 3 else b"200"
                body = b"no" if MODE == "wrong" else b"ok"
                writer.write(b"HTTP/1.1 " + status + b" X\\r\\ncontent-length: 2\\r\\n\\r\\n" + body)
        except (OSError, EOFError):
            writer.close()

    async def main():
        await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))).serve_forever()

    asyncio.run(main())
"""


@pytest.fixture
def scenario(write):
    def make(load="Rate(per_second=50, duration=0.2, users=10)", options="", more=""):
        write("app.py", SERVICE)
        text = f"""
            import itertools
            from loadgen import *

            names = itertools.cycle(["home", "search"])
            modes = ["good", "twin", "locked", "wrong", "refuses", "hangs", "shares", "fast"]
            scenario = Scenario(
                "s",
                service=Service("{{python}} app.py {{port}}"),
                variants={{mode: {{"MODE": mode}} for mode in modes}},
                measure={load},
                {options}
            )

            @scenario.task
            def read(user):
                name = next(names)
                user.get(f"/{{name}}", name=name)

            @scenario.invariant
            async def right_answers(state):
                assert all(each.body == "ok" for each in state.history if each.outcome == "ok"), "a wrong answer"
        """
        return write("s.py", text, more)

    return make


def test_a_slow_operation_fails_with_its_name_its_interval_and_its_line(cli, scenario):
    done = cli("compare", scenario("Rate(per_second=200, duration=0.1, users=20)"), "good", "locked")
    assert done.code == 1, done
    comparison, top = done.result["comparison"], done.result["findings"][0]
    assert comparison["low"] <= comparison["ratio"] < 0.9 and comparison["p99"]["ratio"] > 1
    search, home = comparison["operations"]
    assert (search["name"], search["p50"]["ratio"] > 1.5, home["verdict"] != "fail") == ("search", True, True), done
    assert (top["kind"], SERVICE.splitlines()[top["line"] - 1].strip()) == ("lock", "async with lock:")
    graph = next(capture for capture in done.result["captures"] if capture["kind"] == "differential")
    assert "<svg" in (done.out / graph["path"]).read_text()
    assert all(words in done.stdout for words in ("95% interval", "async with lock"))


def run_with_sides(file, out, sides, work):
    """Runs `work(run, baseline, candidate)` as `compare` would after its pilot, so that the test picks the method."""

    async def body(run):
        both = await make_sides(run, Named(*sides), run.scenario.measure)
        run.cards += [side.card for side in both]
        await work(run, *both)

    return execute(Result(verdict="inconclusive", command="compare"), find(file), Options(out=out), body)


@pytest.mark.parametrize(("method", "overlap"), [("together", True), ("rounds", False)])
def test_the_sides_of_a_pair_overlap_only_if_they_run_together(scenario, tmp_path, method, overlap):
    async def measure(run, baseline, candidate):
        await Pairs(run, baseline, candidate, Choice(method, "it was chosen"), Tolerances(), 2, deadline=0).measure()

    file = scenario("Rate(per_second=50, duration=0.05, users=3)")
    result = run_with_sides(file, tmp_path / "out", ("good", "twin"), measure)
    assert (result.comparison.method, len(result.comparison.pairs)) == (method, 2)
    for pair in zip(*([round for round in side.rounds if round.measured] for side in result.variants), strict=True):
        assert (
            max(each.started_s for each in pair) < min(each.started_s + each.duration_s for each in pair)
        ) == overlap
    assert ("Both sides ran at once" in (tmp_path / "out/report.html").read_text()) == overlap


def test_a_twin_passes_in_gated_rounds_on_fresh_services_and_a_wrong_baseline_is_only_reported(cli, scenario):
    more = """
        @scenario.invariant
        async def only_the_baseline_breaks_this(state):
            assert state.variant == "twin"
    """
    file = scenario("Burst(users=20, stagger=0.5)", more=more)
    done = cli("compare", file, "good", "twin", "--json", "--tolerance", 0.99, "--latency-tolerance", 100)
    assert (done.code, done.variant("good")["verdict"]) == (0, "fail"), done
    assert json.loads(done.stdout) == done.result
    assert any("good failed only_the_baseline_breaks_this" in note for note in done.result["notes"])
    rounds = [round for side in done.result["variants"] for round in side["rounds"]]
    stages = 2 * len(done.result["comparison"]["pairs"])
    assert [(round["mode"], round["measured"]) for round in rounds] == [("gated", False), ("gated", True)] * stages
    assert len({round["folder"] for round in rounds}) == stages


def test_a_wrong_candidate_fails_however_fast_and_its_refusals_are_named(cli, scenario):
    done = cli("compare", scenario("Burst(users=100)"), "good", "wrong", "--pairs", 2, "--seed", 5, "--no-explain")
    assert done.code == 1, done
    comparison = done.result["comparison"]
    assert done.checks("wrong")["right_answers"]["failed_rounds"] == [0, 1, 0, 1]
    assert done.variant("wrong")["folder"].endswith("pair-0")
    assert "wrong failed right_answers" in done.result["reason"]
    assert comparison["verdict"] == "inconclusive" and "mostly with 429" in comparison["explanation"]
    assert [pair["baseline_first"] for pair in comparison["pairs"]] == draw_order(2, 5)
    starts = [[round["started_s"] for round in side["rounds"] if round["measured"]] for side in done.result["variants"]]
    assert [before < after for before, after in zip(*starts, strict=True)] == draw_order(2, 5)


@pytest.mark.parametrize(
    ("sides", "code", "words"),
    [
        (("good", "refuses"), 3, "no task operation was ok"),
        (("good", "hangs"), 1, "timeout"),
        (("hangs", "good"), 3, "timeout"),
    ],
)
def test_a_side_with_no_throughput_ends_the_comparison(cli, scenario, sides, code, words):
    # A stall must not time out a good candidate, which would fail it.
    options = {"hangs": "timeout=0.5", "good": "timeout=1.5"}.get(sides[1], "")
    done = cli("compare", scenario("Burst(users=2)", options), *sides)
    assert done.code == code, done
    assert (done.result["comparison"]["ratio"], done.result["comparison"]["verdict"]) == (None, "inconclusive")
    assert words in done.result["reason"]


def test_sides_that_share_a_file_run_one_at_a_time_and_a_lost_load_process_is_no_pass(cli, scenario, write):
    more = """
        import os

        rounds = []

        @scenario.before_round
        async def count(state):
            rounds.append(state.round)
            return len(rounds)

        @scenario.prepare
        def die_in_the_second_pair(user):
            if user.data > 6:
                os._exit(1)

        @scenario.invariant
        async def keeps_its_name(state):
            assert state.variant == "shares"
    """
    write("shared.db", "")
    done = cli("compare", scenario(more=more), "shares", "shares", "--pairs", 3)
    assert done.code == 3, done
    comparison = done.result["comparison"]
    assert comparison["explanation"].startswith("Only 1 of 3 pairs")
    assert comparison["method"] == "rounds" and comparison["method_reason"].endswith("shared.db")
    assert [side["name"] for side in done.result["variants"]] == ["shares", "shares again"]


@contextlib.contextmanager
def serving(app, mode):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, app, str(port)], env={**os.environ, "MODE": mode}) as process:
        try:
            while process.poll() is None and not psutil.Process(process.pid).net_connections():
                time.sleep(0.02)
            yield f"127.0.0.1:{port}"
        finally:
            process.send_signal(signal.SIGKILL)


def test_urls_under_a_rate(cli, scenario, tmp_path):
    file = scenario()
    with serving(tmp_path / "app.py", "good") as old, serving(tmp_path / "app.py", "wrong") as new:
        done = cli("compare", file, f"http://me:hunter2-secret@{old}", f"http://{new}/", "--pairs", 2)
    assert done.code == 1, done
    verdicts = {side["name"]: done.checks(side["name"])["right_answers"]["verdict"] for side in done.result["variants"]}
    assert verdicts == {f"http://{old}": "pass", f"http://{new}": "fail"}
    assert "median latency is judged too" in done.stdout
    written = [str(path) + (path.read_text() if path.is_file() else "") for path in done.out.rglob("*")]
    assert "hunter2" not in "".join([*written, done.stdout, done.stderr])


def test_slices_take_turns_and_count_only_their_own_time(scenario, tmp_path):
    played = []

    async def play_in_slices(run, *sides):
        choice = Choice("slices", "it was chosen", slice_s=0.06, gap_s=0.025)
        async with launch(run, sides, "pair-0", seed=1) as sessions:
            for each in await play_both(sessions, sides[0].card.load, choice, measured=True, baseline_first=True):
                played.append((each.round, list(each.history)))

    run_with_sides(scenario("Steady(users=4, duration=0.5)"), tmp_path / "out", ("fast", "fast"), play_in_slices)
    sent = sorted((each.sent, side) for side, (_, history) in enumerate(played) for each in history)
    assert 2 <= len(list(itertools.groupby(side for _, side in sent))) <= 12
    for round, history in played:
        assert round.throughput == round.requests.ok / round.loaded_s
        assert round.loaded_s == pytest.approx(sum(slice_lengths(Slices(0.06, 0.17, 6), round.started_s, history)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dedup"], "Name two sides"),
        (["dedup", "mutx"], "Did you mean 'mutex'?"),
        (["dedup", "mutex", "--pairs", "1"], "at least 2"),
        (["dedup", "mutex", "--tolerance", "10"], "as in 0.1"),
        (["dedup", "mutex", "--latency-tolerance", "nan"], "as in 0.5"),
        (["dedup", "mutex", "--budget", "0"], "Give the seconds"),
        (["dedup", "mutex", "--budget", "9", "--pairs", "3"], "Give one of them"),
        (["dedup", "--against", "main"], "takes the place of"),
        (["--against", "main"], "--variant"),
        (["dedup", "http://127.0.0.1:1"], "private Upstream"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(tmp_path, arguments, words):
    called = CliRunner().invoke(
        make_app("compare"), ["compare", "order-cache", *arguments, "--out", str(tmp_path / "out")]
    )
    assert isinstance(called.exception, UsageError) and words in str(called.exception)
    assert not (tmp_path / "out").exists()


def test_the_warm_up_is_short_but_has_work_to_judge():
    assert Burst(users=7).warm_up() == Burst(users=7)
    assert [Steady(duration=seconds).warm_up().duration for seconds in (0.5, 2, 20)] == [0.5, 1, 5]
    assert Rate(per_second=1000, duration=20, ramp=8).warm_up() == Rate(per_second=1000, duration=5, ramp=2)
    assert Rate(per_second=2, duration=20).warm_up().duration == 20
