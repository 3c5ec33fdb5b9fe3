import json

import pytest

import loadgen
from loadgen.commands.explore import baseline
from loadgen.commands.explore.baseline import Baseline, KnownRace, KnownUnjudged
from loadgen.commands.explore.unjudged import Gap
from tests.explore.test_command import write_scenario

NEVER_ACCEPTED = """
@scenario.task
def ban(user):
    user.post("/forbidden/0")
"""


def known(**unusual):
    usual = {"variant": "v", "tasks": ("buy", "pay"), "requests": ["buy"], "harms": ["postgres stock.n"]}
    return KnownRace(**usual | unusual)


@pytest.mark.parametrize(
    ("seen", "paused", "is_accepted"),
    [
        (known(), "buy", True),
        (known(tasks=("pay", "buy")), "buy", True),
        (known(harms=["postgres stock.n", "answers"]), None, True),
        (known(harms=["postgres stock.n", "answers"]), "buy", False),
        (known(harms=["postgres stock.n", "error"]), None, False),
        (known(harms=[]), None, False),
        (known(), "refund", False),
        (known(tasks=("buy", "buy")), "buy", False),
        (known(variant="other"), "buy", False),
    ],
)
def test_an_entry_accepts_its_own_harms_either_way_round(seen, paused, is_accepted):
    listed = Baseline(races=[known(), known(requests=["pay"], harms=["answers"])])
    assert bool(listed.accepts_race(seen, paused, is_race=True)) == is_accepted
    assert not listed.accepts_race(seen, paused, is_race=False)


def test_writing_again_keeps_reasons_and_other_variants(tmp_path):
    old = Baseline(races=[known(variant="w"), known(reason="Rare."), known(harms=["error"])])
    met = Baseline(races=[known()], unjudged=[KnownUnjudged(variant="v", what="POST /ban")])
    assert list(old.unmet(met, ["v"], strict=False)) == ["race  of buy and pay"]
    baseline.write(path := tmp_path / "ci" / "races.json", met, old, ["v"])
    assert baseline.read(path).races == [known(reason="Rare."), known(variant="w")]
    for encoding in ("utf-8-sig", "utf-16"):
        (saved := tmp_path / "saved").write_text(path.read_text(), encoding, newline="\r\n")
        assert baseline.read(saved) == baseline.read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot be read"), ("", "not a baseline"), ("{\n<<<<<<<", "line 2"), ('{"race": []}', "unknown field")],
)
def test_a_bad_file_is_refused_before_anything_starts(tmp_path, text, message):
    if text is not None:
        (tmp_path / "races.json").write_text(text)
    with pytest.raises(loadgen.LoadgenError, match=message):
        loadgen.explore("coupon", baseline=tmp_path / "races.json", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_no_other_file_is_overwritten(tmp_path):
    with pytest.raises(loadgen.LoadgenError, match="not a baseline"):
        loadgen.explore(path := write_scenario(tmp_path), write_baseline=path)


@pytest.mark.parametrize(
    ("gap", "pattern", "is_ignored"),
    [
        (Gap("POST /admin/{id}", ""), "POST /admin/*", True),
        (Gap("wallets.balance", ""), "wallets.*", True),
        (Gap("task send_log", ""), "*_log", False),
        (Gap("the service", "", lasting=False), "the service", False),
    ],
)
def test_ignore_takes_an_entry_but_no_accident(gap, pattern, is_ignored):
    assert gap.is_ignored([pattern]) == is_ignored


def test_a_baseline_passes_what_it_lists_and_nothing_else(tmp_path):
    file, path = tmp_path / "races.json", write_scenario(tmp_path, NEVER_ACCEPTED, variants=["racy"], tasks=["rent"])

    def explore(**options):
        return loadgen.explore(path, out=tmp_path / "run", **options)

    assert [each.what for each in explore(write_baseline=file).explored.unjudged] == ["request ban"]
    again = explore(baseline=file)
    assert (again.verdict, again.notes) == ("pass", [])
    assert again.races and all(each.accepted for each in again.races + again.explored.unjudged)

    content = json.loads(file.read_text())
    for race in content["races"]:
        race["harms"] = [harm.replace("copies", "price") for harm in race["harms"]]
    file.write_text(json.dumps(content))
    assert explore(baseline=file, task="rent").verdict == "fail"

    explore(write_baseline=file, budget=0.01)
    assert json.loads(file.read_text())["races"] == content["races"]
    assert explore(baseline=file, budget=0.01).verdict == "inconclusive"
