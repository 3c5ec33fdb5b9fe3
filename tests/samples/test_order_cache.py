def test_each_variant_does_as_declared(cli):
    done = cli("run", "order-cache", "--users", 200, "--rounds", 2)
    for variant in done.result["variants"]:
        assert [name for name, verdict in done.verdicts(variant["name"]).items() if verdict != "pass"] == variant[
            "expect_fail"
        ]
    assert [variant["verdict"] for variant in done.result["variants"]] == ["fail", "fail", "pass", "pass", "pass"]


def test_the_bugs_are_races(cli):
    run = cli("run", "order-cache", "--variant", "naive", "--variant", "flag", "--users", 1, "--rounds", 1)
    for name in "naive", "flag":  # One user wants no order twice.
        assert {check: verdict for check, verdict in run.verdicts(name).items() if verdict != "pass"} == {
            "one fetch per order": "inconclusive"
        }


def test_list_names_the_variants(cli):
    listed = cli("list", out=False).stdout
    assert all(name in listed for name in ("order-cache", "dedup", "ingest (needs Postgres", "keyed"))
