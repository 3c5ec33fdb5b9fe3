from tests.samples.declared import failures


def test_the_demo_finds_what_was_planted_and_shows_each_step_on_one_screen(cli):
    done = cli("demo", "--users", 200)
    assert done.code == 0, done
    found = failures(done)
    assert found["coupon/naive"] == {"redeemed once"} and len(found) == 10
    assert (done.result["comparison"]["verdict"], done.result["findings"][0]["kind"]) == ("fail", "lock")
    steps = done.stdout.split("?\n")[1:]
    assert len(steps) == 5 and max(step.count("\n") for step in steps) <= 24, done
    assert steps[3].count("coupon.py:") >= 4 and done.result["races"][0]["variant"] == "coupon/naive"
    assert "async with" in steps[-1] and not any("a second" in step for step in steps[:-1])
    assert len(list(done.out.glob("variants/*/report.html"))) == 5
