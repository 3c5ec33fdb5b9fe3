import json
import random
import shutil
from pathlib import Path

import msgspec
import pytest

from loadgen.analysis.tally import tally
from loadgen.commands.compare.diff import diff
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.errors import UsageError
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import Generator, ScheduleFigures
from loadgen.results.result import Result, RoundResult, ServiceModel, VariantResult

RELEASED = Path(__file__).parent.parent / "report" / "stored"
WIDE = Tolerances(throughput=0.25)


@pytest.fixture
def stored(tmp_path):
    """A run folder of 10 s, with two operations that take 10 ms times `slowness`, and `search` times more."""

    def make(name, slowness=1.0, search=1.0, refused=0.0, count=600, ids=False, spike=(), machine="a", **given):
        chance, history = random.Random(name), []
        for index in range(count):
            task, sent = ("home", "search")[index % 2], 10 * index / count
            latency = 0.01 * slowness * (search if task == "search" else 1) * chance.uniform(0.9, 1.1)
            latency *= 20 if index in spike else 1
            answer = ("failed", 429) if chance.random() < refused else ("ok", 200)
            history.append(
                Operation(f"{task}/{index // 4}" if ids else task, 0, 0, "GET", "/", *answer, sent, sent + latency)
            )
        whole = tally(history).blend().figures("", 10)
        figures = {"requests": whole.requests, "throughput": whole.throughput, "latency": whole.latency, "errors": 0}
        round = RoundResult(
            index=0, mode="timed", started_s=0, duration_s=10, timeouts=0, generator=Generator(), **figures
        )
        figures |= {"load": "9 steady users for 10 s"} | given
        variant = VariantResult(name="v", verdict="pass", rounds=[round], folder="variants/v", **figures)
        result = Result(verdict="pass", scenario="s", complete=True, variants=[variant], versions={"machine": machine})
        (tmp_path / name / "variants/v").mkdir(parents=True)
        (tmp_path / name / "variants/v/history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(history))
        (tmp_path / name / "result.json").write_text(result.to_json())
        return tmp_path / name

    return make


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        ({}, "pass", "same load, kind of machine"),
        ({"slowness": 1.12, "load": "9 steady users for 20 s"}, "pass", "differ in their load"),
        ({"search": 1.6}, "inconclusive", "It is not sure"),
        ({"search": 3}, "fail", "search has"),
        ({"search": 2.5, "machine": "b"}, "inconclusive", "differ in their machine: a, against b"),
        ({"search": 3, "load": "90 steady users for 10 s"}, "inconclusive", "The loads differ"),
        ({"refused": 0.2, "count": 900}, "inconclusive", "mostly with 429"),
        ({"count": 500}, "inconclusive", "times the throughput"),
        ({"count": 300}, "fail", "times the throughput"),
    ],
)
def test_two_runs_allow_for_drift_and_say_what_else_differs(stored, tmp_path, change, verdict, words):
    result = diff(stored("old"), stored("new", **change), WIDE, out=tmp_path / "out")
    assert result.verdict == verdict and words in " ".join([result.reason, *result.notes])
    assert not any(each.name == "home" and each.verdict == "fail" for each in result.comparison.operations)


@pytest.mark.parametrize(
    ("change", "verdict"), [({}, "pass"), ({"slowness": 1.4}, "inconclusive"), ({"refused": 0.08}, "inconclusive")]
)
def test_names_that_differ_by_an_id_are_judged_together(stored, tmp_path, change, verdict):
    old, new = stored("old", ids=True), stored("new", ids=True, **change)
    assert diff(old, new, WIDE, out=tmp_path / "out").verdict == verdict


@pytest.mark.parametrize(
    ("spike", "verdict", "p95_s"), [(range(300, 360), "fail", 0.2), (range(300, 306), "pass", 0.011)]
)
def test_a_spike_shows_in_the_p95_of_the_whole_run(stored, tmp_path, spike, verdict, p95_s):
    result = diff(stored("old"), stored("new", spike=spike), WIDE, out=tmp_path / "out")
    worst = result.comparison.operations[0]
    assert (result.verdict, worst.candidate.p95_s) == (verdict, pytest.approx(p95_s, rel=0.05))
    assert worst.p95.ratio == pytest.approx(worst.candidate.p95_s / worst.baseline.p95_s)


@pytest.mark.parametrize(
    ("schedule", "verdict", "words"),
    [
        (None, "inconclusive", "within --tolerance 0.21"),
        (ScheduleFigures(due=601, dropped=1), "inconclusive", "95% interval"),
        (ScheduleFigures(due=600), "pass", "both kept the schedule"),
    ],
)
def test_equal_throughput_passes_only_if_drift_cannot_hide_a_loss(stored, tmp_path, schedule, verdict, words):
    result = diff(
        stored("old", schedule=schedule), stored("new", schedule=schedule), Tolerances(), out=tmp_path / "out"
    )
    assert result.verdict == verdict and words in result.reason


@pytest.mark.parametrize(("count", "verdict"), [(600, "pass"), (480, "inconclusive"), (400, "fail")])
def test_by_default_a_pass_names_the_loss_that_drift_may_hide(stored, tmp_path, count, verdict):
    result = diff(stored("old"), stored("new", count=count), Tolerances.given(None, None), out=tmp_path / "out")
    assert result.verdict == verdict and " --tolerance" not in result.repeat
    assert f"at least {0.9 if verdict == 'fail' else 0.7}." in result.reason


def test_a_rare_stall_fails_by_the_p99(stored, tmp_path):
    old, new = stored("old", count=3000), stored("new", count=3000, spike=range(0, 3000, 33))
    result = diff(old, new, WIDE, out=tmp_path / "out")
    assert result.verdict == "fail" and "times the p99" in result.reason


@pytest.mark.parametrize(
    ("old", "new", "search", "verdict"),
    [
        (False, False, 1, "pass"),
        (True, True, 1, "inconclusive"),
        (True, True, 3, "fail"),
        (None, False, 3, "inconclusive"),
    ],
)
def test_commits_that_did_not_wait_for_the_disk_give_no_pass(stored, tmp_path, old, new, search, verdict):
    before, after = (ServiceModel(started_by="s", stores=["Postgres"], quick_commits=each) for each in (old, new))
    result = diff(
        stored("old", service=before), stored("new", search=search, service=after), WIDE, out=tmp_path / "out"
    )
    assert (result.verdict, "waited for the disk" in result.reason) == (verdict, verdict == "inconclusive")


def test_a_baseline_that_had_a_fault_is_no_measure_for_a_run_without_it(stored, tmp_path):
    fault = FaultRecord(fault="Pause", round=0, started=1, finished=2, excused_until=2, explains=(), detail="")
    runs = stored("old"), stored("new")
    for run, verdict in zip(runs, ("inconclusive", "pass"), strict=True):
        result = msgspec.json.decode((run / "result.json").read_bytes(), type=Result)
        result.variants[0].rounds[0].faults = [fault]
        (run / "result.json").write_text(result.to_json())
        compared = diff(*runs, WIDE, out=tmp_path / verdict)
        assert (compared.verdict, "The faults differ" in compared.reason) == (verdict, verdict != "pass")


def test_the_command_writes_a_whole_run_folder(stored, cli):
    old, new = stored("old"), stored("new", search=3)
    done = cli("diff", old, new / "result.json", "--json", "--seed", 3)
    assert (done.code, json.loads(done.stdout)) == (1, done.result), done
    assert [(each["name"], len(each["operations"])) for each in done.result["variants"]] == [("old", 2), ("new", 2)]
    assert len(done.history("new")) == 600
    for report in ("summary.md", "junit.xml", "brief.md", "report.html"):
        assert "search has" in (done.out / report).read_text()


def test_folders_of_the_first_release(tmp_path):
    run, compared = RELEASED / "format-1", RELEASED / "format-1-compare"
    with pytest.raises(UsageError, match="Name a variant with --variant"):
        diff(run, run, Tolerances(), out=tmp_path / "out")
    for result in (
        diff(run, run, Tolerances(), "locked", tmp_path / "run"),
        diff(compared, compared, Tolerances(), out=tmp_path / "compared"),
    ):
        assert result.comparison.ratio == 1 and result.comparison.operations[0].p50.ratio == 1
        assert result.comparison.verdict != "fail" and "which machine" in result.notes[-1]


def test_what_cannot_be_compared_is_refused_with_nothing_lost(stored, tmp_path):
    old, new = stored("old"), stored("new")
    with pytest.raises(UsageError, match="holds one of the runs"):
        diff(old, new, Tolerances(), out=old)
    with pytest.raises(UsageError, match="Name a folder that a run wrote"):
        diff(old, tmp_path / "missing", Tolerances(), out=tmp_path / "out")
    traced = stored("traced") / "result.json"
    traced.write_text(json.dumps(json.loads(traced.read_text()) | {"command": "trace"}))
    with pytest.raises(UsageError, match="is from `loadgen trace`"):
        diff(traced, new, Tolerances(), out=tmp_path / "out")
    shutil.rmtree(new / "variants")
    with pytest.raises(UsageError, match="needs the whole run folder"):
        diff(old, new, Tolerances(), out=tmp_path / "out")
    assert (old / "result.json").exists() and not (tmp_path / "out").exists()
