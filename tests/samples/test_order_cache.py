"""tests/test_demo.py has the other variants under a burst."""


def test_the_threaded_mutex_is_correct(cli):
    done = cli("run", "order-cache", "--variant", "threaded-mutex", "--users", 100, "--rounds", 2)
    assert set(done.verdicts().values()) == {"pass"}, done
    assert (done.variant()["verdict"], done.variant()["expect_fail"]) == ("pass", [])


def test_the_bugs_are_races(cli):
    run = cli("run", "order-cache", "--variant", "naive", "--variant", "flag", "--users", 1, "--rounds", 1)
    for name in "naive", "flag":  # One user wants no order twice.
        assert {check: verdict for check, verdict in run.verdicts(name).items() if verdict != "pass"} == {
            "one fetch per order": "inconclusive"
        }


def test_list_names_the_variants(cli):
    listed = cli("list", out=False).stdout
    assert all(name in listed for name in ("order-cache", "dedup", "ingest (needs Postgres", "keyed"))
