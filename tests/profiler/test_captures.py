import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import msgspec
import pytest

from loadgen.probe.code import Frame
from loadgen.profiler.call_tree import CallTree, Function, call_tree
from loadgen.profiler.captures import CaptureWriter
from loadgen.profiler.flame import flame_graph
from loadgen.profiler.spy import Samples, Thread
from loadgen.profiler.watch import ProfileEvidence
from loadgen.redaction.redactor import Redactor
from loadgen.results.folder import RunFolder

SVG = "{http://www.w3.org/2000/svg}"
SCHEMA = json.loads((Path(__file__).parent / "speedscope" / "file-format-schema.json").read_text())
SOURCE = """
class Cart:
    @property
    def total(self):
        def price(item):
            return item
        return sum(map(price, []))

if True:
    def total():
        pass
"""


def named(*names):
    return tuple(Frame("", 0, name) for name in reversed(names))


def tree(stacks, baseline=None):
    return call_tree(stacks, "samples", lambda frame: Function(frame.function, frame.file), baseline)


def boxes(svg):
    return {
        group.find(f"{SVG}title").text: group.find(f"{SVG}rect").attrib
        for group in ElementTree.fromstring(svg).iter(f"{SVG}g")
    }


def test_widths_are_shares_and_names_stay_text():
    svg = flame_graph(tree({named("main", "<script>\x00&"): 3, named("main", "other"): 1}), "</text><script>")
    assert "<script" not in svg
    assert {title: box["width"] for title, box in boxes(svg).items()} == {
        "all: 100.0%": "1200.0",
        "main: 100.0%": "1200.0",
        "<script>?&: 75.0%": "900.0",
        "other: 25.0%": "300.0",
    }


def test_a_differential_shows_what_grew_and_what_vanished():
    drawn = boxes(flame_graph(tree({named("same"): 1, named("new"): 1}, {named("same"): 5, named("gone"): 5}), "t"))
    assert drawn["new: 0.0% before, 50.0% after"]["fill"] == "rgb(245,130,130)"
    assert drawn["gone: 50.0% before, 0.0% after"]["fill"] == "rgb(130,130,245)"
    assert drawn["same: 50.0% before, 50.0% after"]["fill"] == "rgb(235,235,245)"


def test_saved_files_are_redacted_and_never_overwritten(tmp_path):
    redactor = Redactor()
    redactor.declare(["hunter2"])
    stack = (Frame("/app/hunter2.py", 3, "inner"), Frame("/app/main.py", 9, "outer"))
    evidence = ProfileEvidence(samples=Samples(cpu=[Thread(1, "main", Counter({stack: 50}))]))
    album = CaptureWriter(RunFolder(tmp_path), redactor)
    captures = album.save("v", evidence) + album.save("v", evidence)
    assert len({capture.path for capture in captures}) == 4
    assert not any("hunter2" in path.read_text() for path in (tmp_path / "captures").iterdir())
    speedscope = json.loads((tmp_path / captures[1].path).read_text())
    [profile] = speedscope["profiles"]
    assert [speedscope["shared"]["frames"][index]["name"] for index in profile["samples"][0]] == ["outer", "inner"]
    assert profile["weights"] == [1.0]
    jsonschema.validate(speedscope, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(speedscope | {"profiles": [profile | {"unit": "furlongs"}]}, SCHEMA)


def test_lines_part_a_function_but_not_between_two_revisions():
    old, new, rare = (Frame(*place, "get") for place in (("/old/a.py", 3), ("/new/a.py", 7), ("/new/a.py", 9)))
    alone, against = tree({(rare,): 1, (new,): 4}), tree({(rare,): 1, (new,): 4}, {(old,): 20})
    assert [(alone.label(node), node.weight) for node in alone.root.children] == [
        ("get (a.py:7)", 4),
        ("get (a.py:9)", 1),
    ]
    [node] = against.root.children
    assert (against.label(node), node.baseline, node.weight) == ("get (a.py:7)", 20, 5)


@pytest.mark.parametrize(
    ("line", "function", "qualified"),
    [
        (7, "total", "Cart.total"),
        (3, "total", "Cart.total"),
        (6, "price", "Cart.total.price"),
        (11, "total", "total"),
        (7, "<genexpr>", "<genexpr>"),
        (7, "edited_since", "edited_since"),
        (7, "Cart.total", "Cart.total"),
    ],
)
def test_a_frame_is_named_with_its_class(write, line, function, qualified):
    assert Frame(str(write("cart.py", SOURCE)), line, function).qualified == qualified


def test_the_saved_tree_counts_samples_and_knows_the_users_code(tmp_path, write):
    stack = (Frame(str(write("cart.py", SOURCE)), 7, "total"), Frame("/venv/site-packages/web/app.py", 9, "route"))
    evidence = ProfileEvidence(samples=Samples(cpu=[Thread(1, "main", Counter({stack: 37}))]))
    CaptureWriter(RunFolder(tmp_path), Redactor()).save("v", evidence)
    saved = msgspec.json.decode((tmp_path / "captures/v-cpu.tree.json").read_bytes(), type=CallTree)
    assert (saved.root.weight, saved.unit) == (37, "samples")
    assert {each.name: each.own for each in saved.functions} == {"all": False, "route": False, "Cart.total": True}
