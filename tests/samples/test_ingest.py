from tests.samples.declared import failures, impatient, only


def test_colliding_keys_lose_transactions(cli):
    run = cli("run", "ingest", *only("naive", "serializable", "keyed"), "--users", 100, "--rounds", 1)
    assert "stored once" in failures(run)["naive"]
    assert "lost" in run.checks("naive")["stored once"]["message"]


def test_the_wrong_locks_err_or_hang(cli, tmp_path):
    run = cli("run", impatient("ingest", tmp_path), *only("asyncio-lock", "redis-lock"), "--users", 100, "--rounds", 1)
    assert failures(run) == {"asyncio-lock": {"errors"}, "redis-lock": {"errors"}}
    assert "bound to a different event loop" in run.variant("asyncio-lock")["traceback"]
    assert "timeout" in run.checks("redis-lock")["errors"]["message"]


def test_only_the_cut_parts_cache_and_database(cli):
    variants = only("thread-lock", "thread-lock-uncut", "serializable-cut", "keyed-cut")
    found = failures(cli("run", "ingest", *variants, "--users", 400))
    assert found["thread-lock"] == {"cache matches database"}


def test_one_user_meets_no_race(cli):
    assert cli("run", "ingest", *only("naive", "asyncio-lock", "redis-lock"), "--users", 1, "--rounds", 1).code == 0
