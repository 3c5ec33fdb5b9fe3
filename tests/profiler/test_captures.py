import json
from collections import Counter
from xml.etree import ElementTree

from loadgen.profiler.captures import CaptureWriter
from loadgen.profiler.code import Frame
from loadgen.profiler.flame import differential, flame_graph
from loadgen.profiler.spy import Samples, Thread
from loadgen.profiler.watch import Evidence
from loadgen.redaction.redactor import Redactor
from loadgen.results.folder import RunFolder

SVG = "{http://www.w3.org/2000/svg}"


def boxes(svg):
    return {
        group.find(f"{SVG}title").text: group.find(f"{SVG}rect").attrib
        for group in ElementTree.fromstring(svg).iter(f"{SVG}g")
    }


def test_widths_are_shares_and_names_stay_text():
    svg = flame_graph({("main", "<script>\x00&"): 3, ("main", "other"): 1}, "</text><script>")
    assert "<script" not in svg
    assert {title: box["width"] for title, box in boxes(svg).items()} == {
        "all: 100.0%": "1200.0",
        "main: 100.0%": "1200.0",
        "<script>?&: 75.0%": "900.0",
        "other: 25.0%": "300.0",
    }


def test_a_differential_shows_what_grew_and_what_vanished():
    drawn = boxes(differential({("same",): 5, ("gone",): 5}, {("same",): 1, ("new",): 1}, "t"))
    assert drawn["new: 0.0% before, 50.0% after"]["fill"] == "rgb(245,130,130)"
    assert drawn["gone: 50.0% before, 0.0% after"]["fill"] == "rgb(130,130,245)"
    assert drawn["same: 50.0% before, 50.0% after"]["fill"] == "rgb(235,235,245)"


def test_saved_files_are_redacted_and_never_overwritten(tmp_path):
    redactor = Redactor()
    redactor.declare(["hunter2"])
    stack = (Frame("/app/hunter2.py", 3, "inner"), Frame("/app/main.py", 9, "outer"))
    evidence = Evidence(samples=Samples(cpu=[Thread(1, "main", Counter({stack: 50}))]))
    album = CaptureWriter(RunFolder(tmp_path), redactor)
    captures = album.save("v", evidence) + album.save("v", evidence)
    assert len({capture.path for capture in captures}) == 4
    assert not any("hunter2" in (tmp_path / capture.path).read_text() for capture in captures)
    speedscope = json.loads((tmp_path / captures[1].path).read_text())
    [profile] = speedscope["profiles"]
    assert [speedscope["shared"]["frames"][index]["name"] for index in profile["samples"][0]] == ["outer", "inner"]
    assert profile["weights"] == [1.0]
