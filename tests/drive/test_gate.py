import pytest

from tests.servers import RACES, scenario_text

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


@pytest.mark.parametrize("users", [2, 32, 1000])
def test_a_race_one_tick_wide_is_caught_in_every_gated_round(cli, write, users):
    variants = "variants={'racy': {}, 'correct': {'MODE': 'correct'}}"
    done = cli(
        "run", write("s.py", scenario_text(RACES, variants, load=f"Burst(users={users}, rounds=5, stagger=0)"), CLAIM)
    )
    assert done.checks("racy")["once"]["failed_rounds"] == [0, 1, 2, 3, 4], done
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
    text = scenario_text(gunicorn, variants, {"LEDGER": str(tmp_path / "ledger")}, "Burst(users=500, rounds=3)")
    done = cli("run", write("s.py", text, ADD))
    assert done.code == 0, done
    for name in commands:
        assert done.variant(name)["requests"] == {"ok": 1500, "failed": 0, "unknown": 0}, name


def test_a_server_that_drops_held_requests_is_not_blamed_and_stragglers_still_go(cli, write):
    task = """
        @scenario.task
        def call(user):
            if user.index == 0:
                dawdle(1.5)
            if user.index != 1:
                user.post("/ok")
    """
    done = cli(
        "run",
        write("s.py", scenario_text(env={"HOLD_S": "0.5"}, load="Burst(users=20, rounds=1)"), DAWDLE, task, AGREES),
    )
    assert done.code == 0, done
    assert done.variant()["requests"]["ok"] == 19
    assert done.variant()["rounds"][0]["gate"]["at_gate"] <= 18


def test_time_at_the_gate_counts_in_no_latency_or_timeout_and_an_opening_sleep_counts_from_the_release(cli, write):
    task = """
        from time import sleep

        @scenario.task
        def call(user):
            if user.index >= 5:
                import gevent

                [user.sleep, sleep, gevent.sleep][user.index - 5](0.3)
                user.post("/ok", name="later")
            else:
                dawdle(0.9 if user.index == 0 else 0)
                user.sleep(0)
                user.post("/ok", timeout=0.8)
    """
    done = cli("run", write("s.py", scenario_text(load="Burst(users=8, rounds=1)"), DAWDLE, task))
    assert done.code == 0, done
    assert len({operation["sent"] for operation in done.history() if operation["name"] == "call"}) <= 2
    (round,) = done.variant()["rounds"]
    later = [operation["sent"] - round["started_s"] for operation in done.history() if operation["name"] == "later"]
    assert (len(later), round["gate"]["at_gate"]) == (3, 5)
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


def test_a_request_that_the_gate_gives_up_is_not_served_by_a_server_that_reads_to_the_end(cli, write):
    server = """
        import sys
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        class Handler(BaseHTTPRequestHandler):
            timeout, served = 1, []

            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"%d" % len(self.served))

            def do_POST(self):
                self.served.append(1)
                self.do_GET()

        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
    """
    text = scenario_text(f"{{python}} {write('server.py', server)} {{port}}", load="Burst(users=20, rounds=1)")
    done = cli("run", write("s.py", text, DAWDLE, ADD.replace("user.post", "dawdle(user.index * 0.07) or user.post")))
    assert done.code == 0, done
