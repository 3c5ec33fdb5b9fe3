"""A report takes a store's words and colour from the store, and still shows one that it does not know."""

import io
from pathlib import Path

import pytest
from rich.console import Console

from loadgen.report import html
from loadgen.report.files import write_reports
from loadgen.report.races.terminal import show_races
from loadgen.report.store_kinds import shell_command
from loadgen.report.trace import show_trace
from loadgen.results.findings import Finding
from loadgen.results.folder import RESULT, RunFolder
from loadgen.results.races import Explored, Race, RaceStep
from loadgen.results.result import Result
from loadgen.results.steps import StoreStep
from loadgen.results.trace import TracedRequest
from loadgen.stores.base import Store
from loadgen.stores.kinds import KINDS


@pytest.mark.parametrize(
    ("store", "noun", "name", "colour"),
    [("redis", "cache command", "Redis", "magenta"), ("abacus", "abacus step", "abacus", "cyan")],
)
def test_every_report_shows_the_store(tmp_path, store, noun, name, colour):
    steps = [StoreStep(store=store, text="GET likes", rows=1, started_s=0.0, duration_s=0.001)]
    raced = [RaceStep(actor="A", store=store, text="SET likes", rows=1)]
    stored = Result(
        verdict="fail",
        complete=True,
        trace=[TracedRequest(name="like", method="POST", path="/", status=200, latency_s=0.01, steps=steps)],
        races=[Race(id="1", variant="a", tasks=("like", "like"), kind="lost update", message="Lost.", steps=raced)],
        explored=Explored(pairs=1, stores=[store]),
        findings=[Finding(kind=store, message="It is slow.")],
    )
    folder, console = RunFolder(tmp_path), Console(file=io.StringIO(), width=200)
    folder.write_text(RESULT, stored.to_json())
    result = folder.read_result()
    write_reports(folder, result)
    show_trace(console, result)
    show_races(console, result)
    page = (tmp_path / "report.html").read_text()
    for text in (page, (tmp_path / "summary.md").read_text(), console.file.getvalue()):
        words = " ".join(text.split())
        assert f"1 {noun} (1.0 ms)" in words and f"at a step in {name}." in words and "SET likes" in words
    assert f'class="flight store-{colour}"' in page


def test_the_page_has_the_colour_of_each_kind():
    styles = (Path(html.__file__).parent / "static" / "report.css").read_text()
    assert [kind for kind in (Store, *KINDS.values()) if f".store-{kind.colour} " not in styles] == []


def test_the_placeholder_of_a_new_kind_reads_as_a_variable(monkeypatch):
    command = "{python} app.py {port} {postgres.user} {abacus}"
    assert shell_command(command) == "python app.py $PORT $POSTGRES_USER {abacus}"
    monkeypatch.setitem(KINDS, "abacus", Store)
    assert shell_command(command).endswith(" $ABACUS")
