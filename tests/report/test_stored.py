"""A run folder that a release wrote opens whole. The folders were made by those releases, so never regenerate them.

Those of the second release have neutral paths in place of the machine's, and lack their logs and long histories.
"""

import html
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from loadgen.results.folder import RunFolder

STORED = Path(__file__).parent / "stored"
# Each folder, with text that its report.html must have.
SHOWN = {
    "format-1": "locked",
    "format-1-compare": "404: 6",
    "second-release/run": "redeemed once",
    "second-release/shape": "<h2>Operations</h2>",
    "second-release/compare": "looks slower",
    "second-release/capacity": "4 (confirming)",
    "second-release/capacity-users": "2 of 2 were ok",
    "second-release/profile": "select name from authors",
    "second-release/trace": "stale_fill.py:",
    "second-release/explore": "update coupons set used = true",
    "second-release/explore-client": "POST /counters/{id}/increment",
}


def leaves(value, path=""):
    """Each value of a JSON document under its path. An empty list or dict counts as a value."""
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {where: leaf for key, item in items for where, leaf in leaves(item, f"{path}/{key}").items()}
    return {path: value}


def lost(name, encoded):
    stored, kept = leaves(json.loads((STORED / name / "result.json").read_text())), leaves(json.loads(encoded))
    return [path for path, value in stored.items() if path not in kept or kept[path] != value]


def test_every_stored_folder_is_tried():
    assert {path.parent.relative_to(STORED).as_posix() for path in STORED.rglob("result.json")} == set(SHOWN)


@pytest.mark.parametrize("name", SHOWN)
def test_decoding_and_encoding_loses_nothing(name):
    assert lost(name, RunFolder(STORED / name).read_result().to_json()) == []


def test_a_renamed_field_would_be_noticed():
    encoded = RunFolder(STORED / "second-release/explore").read_result().to_json()
    assert lost("second-release/explore", encoded.replace('"schedules"', '"overlaps"')) == ["/explored/schedules"]


@pytest.mark.parametrize("name", SHOWN)
def test_report_renders_it(cli, name):
    done = cli("report", STORED / name, "--json")
    assert done.code == 0, done
    assert lost(name, done.stdout) == []
    page = html.unescape((done.out / "report.html").read_text())
    assert SHOWN[name] in page
    assert all(capture["title"] in page for capture in done.result["captures"] if capture["path"].endswith(".svg"))
    assert done.result["verdict"] in (done.out / "summary.md").read_text().lower()
    assert all(race["id"] in (done.out / "brief.md").read_text() for race in done.result["races"])
    failures = ElementTree.parse(done.out / "junit.xml").findall(".//failure")
    assert bool(failures) == (done.result["verdict"] == "fail")
