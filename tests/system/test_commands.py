from pathlib import Path

import pytest

SHOP = Path(__file__).with_name("shop.py")
SCENARIO = f"""
from loadgen import Burst, Redis, Scenario, Service, Worker
shop = "{{python}} {SHOP} "
env = {{"REDIS_URL": "{{redis}}", "PRICING_URL": "{{pricing}}"}}
def system(**more):
    return Scenario(
        "shop",
        service=Service(shop + "api {{port}}", env=env, env_file=".env"),
        services={{"pricing": Service(shop + "pricing {{port}}")}},
        redis=Redis(),
        load=Burst(users=3, rounds=1),
        **more,
    )
mailer = Worker(shop + "worker", name="mailer", env={{"MAIL_S": 0.4}}, ready="waiting for jobs")
"""
TASK = """
@scenario.task
def order(user):
    assert user.post("/").text == "api"
"""


def line_of(text):
    return f"shop.py:{next(n for n, line in enumerate(SHOP.read_text().splitlines(), 1) if text in line)}"


@pytest.fixture(autouse=True)
def env_file(write):
    write(".env", "REDIS_URL=redis://127.0.0.1:1\nACCOUNT=acct-4711\nQUEUE=1")


def test_run_fails_on_exceptions_that_no_answer_shows(cli, write):
    more = """
    scenario = system(workers=[mailer], settle=0.6, variants={"sound": {}, "raises": {"BUG": "raises"}})
    @scenario.task
    def order(user):
        if user.data:
            assert user.to("pricing").post("/").text == "pricing"
        assert user.post("/").text == "api"
    @scenario.before_round
    async def is_sound(state):
        return state.variant == "sound" and (await state.to("pricing").post("/")).text == "pricing"
    """
    done = cli("run", write("scenario.py", SCENARIO, more))
    assert (done.code, done.variant("sound")["verdict"]) == (1, "pass"), done
    assert done.variant("sound")["requests"]["ok"] == 6
    assert done.variant("sound")["rounds"][0]["gate"]["at_gate"] == 3
    message = done.checks("raises")["exceptions"]["message"]
    assert f"pricing raised `KeyError: 'no price'` at {line_of('no price')}" in message
    assert f"mailer raised `ValueError: no address` at {line_of('no address')} in a thread, 3 times" in message
    assert "The service logged" not in done.stdout
    folder = done.out / done.variant("sound")["folder"]
    assert (folder / "pricing.log").read_text().startswith("pricing has [redacted]")
    assert (folder / "mailer.log").read_text().startswith("worker has [redacted]")
    assert not [path for path in done.out.rglob("*") if path.is_file() and b"acct-4711" in path.read_bytes()]


def test_trace_follows_a_request_into_the_second_service_and_its_job(cli, write):
    done = cli("trace", write("scenario.py", SCENARIO, "scenario = system(workers=[mailer])", TASK))
    [request] = done.result["trace"]
    steps, later = ([(step["process"], step["text"]) for step in request[part]] for part in ("steps", "later"))
    assert steps == [("the service", "INCRBY orders"), ("pricing", "INCRBY quotes"), ("the service", "RPUSH jobs")], (
        done
    )
    assert later[-1] == ("mailer", "INCRBY mails")
    assert "in mailer:" in done.stdout


def test_explore_holds_a_step_of_the_second_service_or_says_that_it_cannot(cli, write):
    write(".env", "BUG=races")
    scenario = "scenario = system(variants={'threads': {}, 'alone': {'ALONE': 1}})"
    done = cli("explore", write("scenario.py", SCENARIO, scenario, TASK))
    assert [variant["verdict"] for variant in done.result["variants"]] == ["fail", "inconclusive"], done
    assert "serves one request at a time" in done.stdout
    [race] = done.result["races"]
    assert {f"shop.py:{step['line']}" for step in race["steps"] if step["line"]} >= {line_of("store.set")}, done
