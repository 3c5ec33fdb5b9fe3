"""Each kind of Repeat and Replay command, as the reports print it, gives the same failure when a shell runs it.

The paths and names need quoting, and the scenario passes unless the flags are given.
"""

import html
import json
import re
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from loadgen.cli.common import make_fleet
from loadgen.report.text import printable
from loadgen.runner.command_line import command_line
from loadgen.runner.options import Options
from tests.conftest import Finished
from tests.warm import run_loadgen

SERVICES = Path(__file__).with_name("services")
FILE, RACY = "my shop/ada's $tickets.py", "two  at once"
SCENARIO = f"""
from loadgen import *

env = dict(PORT="{{port}}", REDIS_URL="{{redis}}")
scenario = Scenario(
    "tickets",
    service=Service("{{python}} -S tickets.py", env=env, cwd={str(SERVICES)!r}),
    redis=Redis(),
    variants={{"safe": dict(RACY=""), {RACY!r}: dict(RACY=PAUSE)}},
    load=Burst(users=1, rounds=1),
)
scenario.task(lambda user: user.post(PATH, allow=409), name="buy one")
scenario.check(checks.AtMostOk("buy one", 1, name="sold once"))

@scenario.before_round
async def restock(state):
    await state.redis.delete("sold")
"""
CLIENT = """
import os, sys, urllib.request
urllib.request.urlopen(os.environ["LOADGEN_URL"] + sys.argv[1].split("  ")[1], b"")
"""


@pytest.fixture
def shop(write):
    def shop(path="/buy", pause_s=0.2, file=FILE):
        write(file, f"PATH, PAUSE = {path!r}, '{pause_s}'", SCENARIO)
        return file

    return shop


def words_of(command):
    """Has bash split the command, with a `loadgen` that only tells its arguments."""
    script = f"loadgen() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    told = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return told.decode(errors="surrogateescape").split("\0")[:-1]


def printed(done):
    """Returns the commands on the page, having seen that the other reports print no others."""
    page = re.findall(r'<pre class="command">(.*?)</pre>', (done.out / "report.html").read_text(), re.DOTALL)
    commands = list(dict.fromkeys(map(html.unescape, page)))
    for name in ("summary.md", "brief.md"):
        tokens = MarkdownIt().parse((done.out / name).read_text())
        assert {token.content.removesuffix("\n") for token in tokens if token.info == "sh"} <= set(commands)
    for text in (done.stdout, "\n".join(ElementTree.parse(done.out / "junit.xml").getroot().itertext())):
        for label in re.finditer(r"(Repeat|Replay this race): ", text):
            assert any(text.startswith(f"{command}\n", label.end()) for command in commands), text
    return commands


def failures(done):
    result = done.result
    checks = [(variant["name"], check) for variant in result["variants"] for check in variant["checks"]]
    broken = {(name, check["name"], check["observed"]) for name, check in checks if check["verdict"] == "fail"}
    return done.code, result["seed"], broken, {race["id"] for race in result["races"]}


@pytest.fixture
def repeats(tmp_path):
    """Runs each command of a failed run's reports where that run was started, and returns those runs."""

    def repeats(first, count=1):
        assert first.code == 1, first
        commands, again = printed(first), []
        # Most of a run is spent waiting, so they go side by side.
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda command: run_loadgen(words_of(command), tmp_path), commands))
        for command, ended in zip(commands, runs, strict=True):
            report = re.search(r"^Report: (.*)/report.html$", ended.stdout, re.MULTILINE)
            assert report, (command, ended.stderr)
            again.append(Finished(ended.returncode, ended.stdout, ended.stderr, Path(report[1])))
            assert failures(again[-1]) == failures(first), (command, again[-1])
            assert again[-1].result["repeat"] == command or "--replay" in command
        assert len(again) == count
        return again

    return repeats


def test_run_and_one_variant_of_it(cli, shop, repeats):
    whole, alone = repeats(cli("run", shop(), "--users", 2), count=2)
    assert (len(whole.result["variants"]), len(alone.result["variants"])) == (2, 1)


def test_burst_with_a_body_of_several_lines(cli, repeats):
    body = '{\n\t"who": "ada\'s  $HOME",\r\n  "n": "{user}"\n}'
    with runpy.run_path(SERVICES / "gossip.py")["server"]() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/echo?a=1&b=2"
        first = cli("burst", url, "-n", 3, "--data-raw", body, "-H", "X-Note: two words", "--at-most-ok", 1)
        repeats(first)
        server.shutdown()
    assert {url, body, "X-Note: two words"} <= set(words_of(first.result["repeat"]))


def test_compare_and_a_diff(cli, shop, repeats):
    first = cli("compare", shop(), "safe", RACY, "-n", 2, "--pairs", 2, "--one-at-a-time", "--no-explain")
    (again,) = repeats(first)
    assert len(again.result["comparison"]["pairs"]) == 2
    first.out.rename(first.out.with_name("an old run"))
    diffed = cli("diff", "an old run", again.out, "--variant", RACY)
    ended = run_loadgen([*words_of(printed(diffed)[0]), "--json"], first.out.parent)
    assert (ended.returncode, json.loads(ended.stdout)["reason"]) == (1, diffed.result["reason"])


def test_capacity(cli, shop, repeats):
    (again,) = repeats(cli("capacity", shop(), "--variant", RACY, "--users", "--at-least", 2, "--max", 2))
    assert again.result["capacity"]["breaks_at_users"] == 2


def test_profile(cli, shop, repeats):
    repeats(cli("profile", shop(), "--variant", RACY, "--users", 2))


def test_trace_and_explore_and_its_replays(cli, shop, repeats, tmp_path):
    """They mostly wait for the stores to fall quiet, so they run side by side."""
    racy = [shop(pause_s=0), "--variant", RACY]

    def trace():
        repeats(cli("trace", shop("/broken", file="broken.py"), "--variant", "safe", "--task", "buy one"))

    def explore_tasks():
        _, replay = repeats(cli("explore", *racy, "--task", "buy one", "--seed", 7), count=2)
        assert replay.result["explored"]["replayed"] == replay.result["races"][0]["id"]

    def explore_a_client():
        client = ["--", sys.executable, "-c", CLIENT, "it's  /buy"]
        first = cli("explore", *racy, "--budget", 400, "--out", "first", *client, out=False)
        first.out = tmp_path / "first"
        _, replay = repeats(first, count=2)
        assert replay.result["explored"]["replayed"] and "--budget 400" in replay.result["repeat"]

    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(kind) for kind in (trace, explore_tasks, explore_a_client)]:
            each.result()


@pytest.mark.parametrize("word", ["", "a b", "'\"$`\\*", "é\n  x", "a\tb\r\x1b[0m", "\u202e", "\udcff"])
def test_any_word_comes_through_a_report_and_a_shell(word):
    assert words_of(printable(command_line(["loadgen", word, "next"])).expandtabs()) == [word, "next"]


@pytest.mark.parametrize("bind", ["127.0.0.2:7000", "[::1]:7000"])
def test_the_address_for_workers_reads_back(bind):
    words = words_of(f"loadgen {Options(fleet=make_fleet(0, 2, bind)).flags()}")
    assert words[2:] == ["--processes", "0", "--expect-workers", "2", "--bind", bind]
