"""tests/test_demo.py has naive, asyncio-lock, serializable and keyed under a burst."""

from tests.samples.declared import failures, impatient, only


def test_a_lock_that_is_not_re_entrant_hangs(cli, tmp_path):
    run = cli("run", impatient("ingest", tmp_path), *only("redis-lock"), "--users", 100, "--rounds", 1)
    assert failures(run) == {"redis-lock": {"errors"}}
    assert "timeout" in run.checks("redis-lock")["errors"]["message"]


def test_only_the_cut_parts_cache_and_database(cli):
    variants = only("thread-lock", "thread-lock-uncut", "serializable-cut", "keyed-cut")
    found = failures(cli("run", "ingest", *variants, "--users", 400))
    assert found["thread-lock"] == {"cache matches database"}


def test_one_user_meets_no_race(cli):
    assert cli("run", "ingest", *only("naive", "asyncio-lock", "redis-lock"), "--users", 1, "--rounds", 2).code == 0
