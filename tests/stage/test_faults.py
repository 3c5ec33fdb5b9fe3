from tests.servers import RACES, scenario_text

STORE = """
    @scenario.task
    def store(user):
        key = user.unique()
        user.post(f"/store/{key}", key=key)

    scenario.check(checks.ExactlyOnce("store", sql="select key from rows", name="kept"))
"""
DATABASE = {"DATABASE_URL": "{postgres}"}
LOAD = "Burst(users=100, rounds=2)"


VARIANTS = """{
    "correct": Variant(faults=[faults.Kill()]),
    "faulty": Variant(env={"MODE": "write-behind"}, faults=[faults.Kill()]),
    "spared": Variant(env={"MODE": "write-behind"}, faults=[]),
    "pooled": {},
    "one-connection": {"MODE": "one-connection"},
}"""


def test_a_fault_excuses_errors_but_not_a_lost_write_or_a_failure_to_recover(cli, write):
    write("schema.sql", "create table rows (key text)")
    options = f"postgres=Postgres(setup='schema.sql'), faults=[faults.CutPostgres()], variants={VARIANTS}, settle=3"
    done = cli("run", write("s.py", scenario_text(RACES, options, DATABASE, LOAD), STORE))
    assert [each["verdict"] for each in done.result["variants"]] == ["pass", "fail", "pass", "pass", "fail"], done
    assert done.verdicts("faulty") == {"kept": "fail", "faults": "pass", "errors": "pass"}
    correct = done.variant("correct")
    assert correct["excused_errors"] == correct["requests"]["unknown"] > 0
    (kill,) = correct["rounds"][0]["faults"]
    assert any(op["sent"] < kill["started"] < op["finished"] for op in done.history("correct"))

    errors = done.checks("one-connection")["errors"]
    assert (errors["verdict"], errors["failed_rounds"][-1]) == ("fail", 1)
    assert "connection" in done.variant("one-connection")["traceback"]


def test_a_fault_that_strikes_nothing_or_leaves_no_time_to_recover_is_no_pass(cli, write):
    task = """
        @scenario.task
        def call(user):
            user.get(f"/late/{user.index / 10}")
    """
    variants = """variants={
        "missed": Variant(faults=[faults.UpstreamFails()]),
        "last": Variant(faults=[faults.Kill(rounds=[1])]),
        "hang-up": Variant(faults=[faults.HangUp(share=0.9, after=0.15)]),
    }"""
    done = cli(
        "run",
        write("s.py", scenario_text(options=f"upstream=Upstream(), {variants}"), task),
        "--rounds",
        2,
        "--seed",
        1,
    )
    assert "struck no request" in done.checks("missed")["faults"]["message"]
    assert "recovery was not seen" in done.checks("last")["faults"]["message"]
    assert [variant["verdict"] for variant in done.result["variants"]] == ["inconclusive", "inconclusive", "pass"]
    assert {op["round"] for op in done.history("hang-up") if op.get("abandoned")} == {0}


def test_a_queue_worker_gets_time_to_settle_and_is_watched(cli, write):
    consumer = write(
        "consumer.py",
        """
        import os, time, redis
        client = redis.Redis.from_url(os.environ["REDIS_URL"])
        while job := client.blpop("jobs", 0.5) or (None, None):
            if job[1]:
                assert os.environ.get("MODE") != "crash", "a poisoned job"
                time.sleep(0.1)
                client.rpush("done", job[1])
        """,
    )
    task = """
        @scenario.task
        def enqueue(user):
            key = user.unique()
            user.post(f"/enqueue/{key}", key=key)

        scenario.check(checks.ExactlyOnce(redis="done", name="done"))
    """

    def run(settle, *flags):
        variants = {mode: {"MODE": mode} for mode in ("up", "crash")}
        options = f"redis=Redis(), workers=['{{python}} {consumer}'], settle={settle}, variants={variants}"
        return cli("run", write("s.py", scenario_text(RACES, options, {"REDIS_URL": "{redis}"}), task), *flags)

    patient = run(5)
    assert patient.variant("up")["verdict"] == "pass", patient
    assert run(0, "--variant", "up", "--users", 30).verdicts()["done"] == "fail"
    assert "a poisoned job" in patient.checks("crash")["service"]["message"]
