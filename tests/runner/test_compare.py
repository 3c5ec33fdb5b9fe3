import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from loadgen import Burst, Rate, Steady
from loadgen.analysis.paired import draw_order

SERVICE = """
    import asyncio, os, sys

    MODE = os.environ.get("MODE")
    lock = asyncio.Lock()

    async def serve(reader, writer):
        try:
            while await reader.readuntil(b"\\r\\n\\r\\n"):
                if MODE == "locked":
                    async with lock:
                        await asyncio.sleep(0.02)
                else:
                    await asyncio.sleep({"hangs": 60, "wrong": 0.01}.get(MODE, 0.02))
                status, body = b"404" if MODE == "refuses" else b"200", b"no" if MODE == "wrong" else b"ok"
                writer.write(b"HTTP/1.1 " + status + b" X\\r\\ncontent-length: 2\\r\\n\\r\\n" + body)
        except (OSError, EOFError):
            writer.close()

    async def main():
        await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))).serve_forever()

    asyncio.run(main())
"""
# Wide enough for two or three pairs on a busy machine.
LENIENT = ("--tolerance", "0.999")


@pytest.fixture
def scenario(write):
    def make(load="Steady(users=10, duration=0.2)", options="", more=""):
        write("app.py", SERVICE)
        text = f"""
            from loadgen import *

            modes = ["good", "locked", "wrong", "refuses", "hangs"]
            scenario = Scenario(
                "s",
                service=Service("{{python}} app.py {{port}}"),
                variants={{mode: {{"MODE": mode}} for mode in modes}},
                measure={load},
                {options}
            )

            @scenario.task
            def read(user):
                user.get("/")

            @scenario.invariant
            async def right_answers(state):
                assert all(each.body == "ok" for each in state.history if each.outcome == "ok"), "a wrong answer"
        """
        return write("s.py", text, more)

    return make


def test_a_regression_fails_with_its_interval_and_its_line(cli, scenario):
    done = cli("compare", scenario("Steady(users=20, duration=0.2)"), "good", "locked", "--pairs", 3, "--seed", 5)
    assert done.code == 1, done
    comparison, top = done.result["comparison"], done.result["findings"][0]
    assert comparison["low"] <= comparison["ratio"] <= comparison["high"] < 0.9
    assert comparison["p50"]["ratio"] > 1 and comparison["p99"]["ratio"] > 1
    assert [pair["baseline_first"] for pair in comparison["pairs"]] == draw_order(3, 5)
    starts = [[round["started_s"] for round in side["rounds"] if round["measured"]] for side in done.result["variants"]]
    assert [before < after for before, after in zip(*starts, strict=True)] == draw_order(3, 5)
    assert (top["kind"], SERVICE.splitlines()[top["line"] - 1].strip()) == ("lock", "async with lock:")
    graph = next(capture for capture in done.result["captures"] if capture["kind"] == "differential")
    assert "<svg" in (done.out / graph["path"]).read_text()
    assert "95% interval" in done.stdout and "async with lock" in done.stdout


def test_a_variant_against_itself_in_gated_rounds_on_fresh_services(cli, scenario):
    more = """
        @scenario.invariant
        async def keeps_its_name(state):
            assert state.variant == "good"
    """
    file = scenario("Burst(users=5, stagger=0.5)", more=more)
    done = cli("compare", file, "good", "good", "--pairs", 3, "--json", *LENIENT)
    assert done.code == 0, done
    assert json.loads(done.stdout) == done.result
    assert [side["name"] for side in done.result["variants"]] == ["good", "good again"]
    rounds = [round for side in done.result["variants"] for round in side["rounds"]]
    assert [(round["mode"], round["measured"]) for round in rounds] == [("gated", False), ("gated", True)] * 6
    assert len({round["folder"] for round in rounds}) == 6


def test_a_wrong_candidate_fails_however_fast(cli, scenario):
    done = cli("compare", scenario("Burst(users=5)"), "locked", "wrong", "--pairs", 2, *LENIENT)
    assert done.code == 1, done
    assert done.checks("wrong")["right_answers"]["failed_rounds"] == [0, 1, 0, 1]
    assert done.variant("wrong")["folder"].endswith("pair-0")
    assert "wrong failed right_answers" in done.result["reason"]


def test_a_wrong_baseline_is_only_reported(cli, scenario):
    more = """
        @scenario.invariant
        async def only_the_baseline_breaks_this(state):
            assert state.variant == "good"
    """
    done = cli("compare", scenario("Burst(users=8)", more=more), "locked", "good", "--pairs", 3, *LENIENT)
    assert (done.code, done.variant("locked")["verdict"]) == (0, "fail"), done
    assert "locked failed only_the_baseline_breaks_this" in done.stdout


@pytest.mark.parametrize(
    ("sides", "code", "words"),
    [
        (("good", "refuses"), 3, "no task operation was ok"),
        (("good", "hangs"), 1, "timeout"),
        (("hangs", "good"), 3, "timeout"),
    ],
)
def test_a_side_with_no_throughput_ends_the_comparison(cli, scenario, sides, code, words):
    options = "timeout=0.7" * ("hangs" in sides)
    done = cli("compare", scenario("Burst(users=2)", options), *sides)
    assert done.code == code, done
    assert (done.result["comparison"]["ratio"], done.result["comparison"]["verdict"]) == (None, "inconclusive")
    assert words in done.result["reason"]


def test_a_lost_load_process_is_no_pass(cli, scenario):
    more = """
        import os

        stages = []

        @scenario.before_round
        async def count(state):
            stages.append(state.round)
            return len(stages)

        @scenario.prepare
        def die_in_the_third_pair(user):
            if user.data > 8:
                os._exit(1)
    """
    done = cli("compare", scenario("Burst(users=2)", more=more), "good", "good", "--pairs", 3, *LENIENT)
    assert done.code == 3, done
    assert done.result["comparison"]["explanation"].startswith("Only 2 of 3 pairs")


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
    file = scenario("Rate(per_second=50, duration=0.2, users=10)")
    with serving(tmp_path / "app.py", "good") as old, serving(tmp_path / "app.py", "wrong") as new:
        done = cli("compare", file, f"http://me:hunter2-secret@{old}", f"http://{new}/", "--pairs", 2, *LENIENT)
    assert done.code == 1, done
    verdicts = {side["name"]: side["verdict"] for side in done.result["variants"]}
    assert verdicts == {f"http://{old}": "pass", f"http://{new}": "fail"}
    assert "median latency is judged too" in done.stdout
    written = [str(path) + (path.read_text() if path.is_file() else "") for path in done.out.rglob("*")]
    assert "hunter2" not in "".join([*written, done.stdout, done.stderr])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dedup"], "Name two sides"),
        (["dedup", "mutx"], "Did you mean 'mutex'?"),
        (["dedup", "mutex", "--pairs", "1"], "at least 2"),
        (["dedup", "mutex", "--tolerance", "10"], "as in 0.1"),
        (["dedup", "--against", "main"], "takes the place of"),
        (["--against", "main"], "--variant"),
        (["dedup", "http://127.0.0.1:1"], "private Upstream"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(cli, arguments, words):
    done = cli("compare", "order-cache", *arguments)
    assert done.code == 2 and words in done.stderr, done
    assert not done.out.exists()


def test_the_warm_up_is_short_but_has_work_to_judge():
    assert Burst(users=7).warm_up() == Burst(users=7)
    assert [Steady(duration=seconds).warm_up().duration for seconds in (0.5, 2, 20)] == [0.5, 1, 5]
    assert Rate(per_second=1000, duration=20, ramp=8).warm_up() == Rate(per_second=1000, duration=5, ramp=2)
    assert Rate(per_second=2, duration=20).warm_up().duration == 20
