import pytest

from tests.servers import RACES, scenario_text
from tests.servers.shared_run import run_scenario

CLAIM = """
    @scenario.task
    def claim(user):
        user.post(f"/claim/{user.round}")

    scenario.check(checks.AtMostOk("claim", 1, name="once"))
"""
ADD = """
    @scenario.task
    def add(user):
        user.post("/add", json={"user": user.index})

    scenario.check(checks.Counter("add", path="/count"))
"""
# Unlike a sleep, this keeps the gate waiting.
DAWDLE = """
    import threading

    def dawdle(seconds):
        threading.Event().wait(seconds)
"""
AGREES = """
    @scenario.invariant
    async def server_agrees(state):
        assert (await state.get("/seen")).json()["total"] == len(state.all_history)
"""


@pytest.mark.parametrize(("users", "rounds"), [(2, 5), (1000, 2)])
def test_a_race_one_tick_wide_is_caught_in_every_gated_round(cli, write, users, rounds):
    variants = "variants={'racy': {}, 'correct': {'MODE': 'correct'}}"
    done = cli(
        "run",
        write("s.py", scenario_text(RACES, variants, load=f"Burst(users={users}, rounds={rounds}, stagger=0)"), CLAIM),
    )
    assert done.checks("racy")["once"]["failed_rounds"] == list(range(rounds)), done
    assert done.variant("correct")["verdict"] == "pass", done
    for round in done.variant("racy")["rounds"]:
        assert round["gate"]["at_gate"] == users
        assert round["gate"]["paused_s"] is not None


def test_two_users_reach_two_workers_and_lose_an_update(cli, write):
    write("schema.sql", "create table counter as select 0 as n")
    options = f"""postgres=Postgres(setup="schema.sql"), variants={{"two": {{}}, "one": Variant(command={RACES!r})}}"""
    text = scenario_text(f"{RACES} --workers 2", options, {"DATABASE_URL": "{postgres}"}, "Burst(users=2, stagger=0)")
    done = cli("run", write("s.py", text, ADD.replace('path="/count"', 'sql="select n from counter"')))
    assert [round["gate"]["workers_reached"] for round in done.variant("two")["rounds"]] == [2] * 6
    assert (done.variant("two")["verdict"], done.variant("one")["verdict"]) == ("fail", "pass"), done


def test_a_correct_app_passes_under_other_servers(cli, write, tmp_path):
    gunicorn = "{python} -m gunicorn tally:app --bind 127.0.0.1:{port} --workers 2"
    commands = {
        "gunicorn-sync": gunicorn,
        "gunicorn-gthread": f"{gunicorn} --worker-class gthread --threads 4",
        "flask": "{python} -m flask --app tally run --port {port}",
        "backlog-of-5": "{python} tally.py {port}",
        "node": "node tally.js {port}",
    }
    variants = f"variants={{name: Variant(command=command) for name, command in {commands!r}.items()}}"
    # More users than Flask's listen backlog of 128.
    load = "Burst(users=200, rounds=3, interleave=False)"
    text = scenario_text(gunicorn, variants, {"LEDGER": str(tmp_path / "ledger")}, load)
    done = cli("run", write("s.py", text, ADD))
    assert done.code == 0, done
    for name in commands:
        assert done.variant(name)["requests"] == {"ok": 600, "failed": 0, "unknown": 0}, name


READS_TO_THE_END = """
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    timeout, served = 1, []

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"total": %d}' % len(self.served))

    def do_POST(self):
        self.served.append(1)
        self.do_GET()

ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
HOLDS = """
    from time import sleep

    def drops(user):
        if user.index == 0:
            dawdle(1.5)
        if user.index != 1:
            user.post("/ok")

    def sleeps(user):
        if user.index >= 17:
            import gevent

            [user.sleep, sleep, gevent.sleep][user.index - 17](0.3)
            user.post("/ok", name="later")
        else:
            dawdle(0.9 if user.index == 0 else 0)
            user.sleep(0)
            user.post("/ok", timeout=0.8)

    def reads(user):
        dawdle(user.index * 0.07)
        user.post("/add", json={"user": user.index})

    @scenario.before_round
    async def name_the_variant(state):
        return state.variant

    @scenario.task
    def call(user):
        {"drops": drops, "sleeps": sleeps, "reads": reads}[user.data](user)

    scenario.check(checks.Counter(path="/seen", field="total"))
"""


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    """Each variant keeps the gate waiting in its own way."""
    folder = tmp_path_factory.mktemp("held")
    (folder / "server.py").write_text(READS_TO_THE_END)
    command = f"{{python}} {folder / 'server.py'} {{port}}"
    variants = f"variants=dict(drops=dict(HOLD_S='0.5'), sleeps=dict(), reads=Variant(command={command!r}))"
    text = scenario_text(options=variants, load="Burst(users=20, rounds=1)")
    return run_scenario(folder, text, DAWDLE, HOLDS, AGREES)


def test_a_server_that_drops_held_requests_is_not_blamed_and_stragglers_still_go(held):
    variant = held.variant("drops")
    assert (variant["verdict"], variant["requests"]["ok"]) == ("pass", 19), held
    assert variant["rounds"][0]["gate"]["at_gate"] <= 18


def test_a_request_that_the_gate_gives_up_is_not_served_by_a_server_that_reads_to_the_end(held):
    assert (held.variant("reads")["verdict"], held.code) == ("pass", 0), held


def test_time_at_the_gate_counts_in_no_latency_or_timeout_and_an_opening_sleep_counts_from_the_release(held):
    variant, history = held.variant("sleeps"), held.history("sleeps")
    assert variant["verdict"] == "pass", held
    assert len({operation["sent"] for operation in history if operation["name"] == "call"}) <= 2
    (round,) = variant["rounds"]
    later = [operation["sent"] - round["started_s"] for operation in history if operation["name"] == "later"]
    assert (len(later), round["gate"]["at_gate"]) == (3, 17)
    assert min(later) >= 0.299


def test_every_third_round_is_staggered_and_tasks_are_dealt_by_weight(cli, write):
    tasks = """
        @scenario.task(weight=3)
        def often(user):
            user.get("/ok")

        @scenario.task
        def seldom(user):
            user.get("/ok")
    """
    done = cli("run", write("s.py", scenario_text(load="Burst(users=8, pause=False)"), tasks))
    rounds = done.variant()["rounds"]
    assert [round["mode"] for round in rounds] == ["gated", "gated", "staggered"] * 2
    assert rounds[0]["gate"]["paused_s"] is None
    assert sum(operation["name"] == "often" for operation in done.history()) == 36
