from tests.samples.declared import failures, only


def test_only_the_database_can_lock_across_workers(cli):
    found = failures(cli("run", "counter", "--users", 30, "--rounds", 2))
    assert {name for name in found if found[name]} == {"naive", "process-lock"}


def test_one_user_loses_nothing(cli):
    assert cli("run", "counter", *only("naive"), "--users", 1, "--rounds", 1).code == 0
