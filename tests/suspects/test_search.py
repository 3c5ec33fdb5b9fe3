import json
import re
from pathlib import Path

import pytest

from loadgen.errors import UsageError
from loadgen.suspects.search import search

ROOT = Path(__file__).parents[2]
RACY = "n = 0\nasync def café():\n    global n\n    n += await g()\n"


def test_it_points_at_the_naive_order_cache_and_not_at_dedup():
    hits = {(each.function, each.kind) for each in search([ROOT / "targets/order_cache.py"]).suspects}
    assert {("Naive.get", "read-await-write"), ("Mutex.get", "lock-across-await")} <= hits
    assert not [function for function, _ in hits if function.startswith("Dedup")]


def test_it_is_quiet_on_code_without_shared_state(tmp_path):
    (tmp_path / "pure.py").write_text(
        "import asyncio\nLIMIT = {'a': 1}\n"
        "async def total(keys, fetch):\n    seen, n = {}, 0\n    for key in keys:\n"
        "        if key not in seen and key in LIMIT:\n            seen[key] = await fetch(key)\n"
        "        n += await asyncio.sleep(0, seen[key])\n    return n\n"
        "def group(rows):\n    groups = {}\n    for row in rows:\n"
        "        if row not in groups:\n            groups[row] = []\n    return groups\n"
    )
    found = search([tmp_path])
    assert (found.files, found.suspects, found.unread) == (1, [], [])


def test_odd_files_are_read_or_listed_and_hits_exit_0(cli, tmp_path):
    (tmp_path / "bom and crlf.py").write_text(RACY, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "latin.py").write_text(f"# coding: latin-1\n{RACY}", encoding="latin-1")
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "binary.py").write_bytes(b"\xff\0")
    (tmp_path / "deep.py").write_text("def f(): return " + "+".join("1" * 2000))
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    (tmp_path / "env/library.py").write_text(RACY)
    done = cli("suspects", ".", "latin.py", "--json", out=False)
    found = json.loads(done.stdout)
    assert done.code == 0
    assert [(each["file"], each["line"], each["source"]) for each in found["suspects"]] == [
        ("bom and crlf.py", 4, "n += await g()"),
        ("latin.py", 5, "n += await g()"),
    ]
    assert [each["file"] for each in found["unread"]] == ["binary.py", "broken.py", "deep.py"]


def test_a_missing_path_or_one_without_python_is_refused(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        search([tmp_path / "missing"])
    with pytest.raises(UsageError, match="no Python file"):
        search([tmp_path])


def test_the_docs_example(cli, tmp_path):
    source, session = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/suspects.md").read_text(), re.DOTALL)
    (tmp_path / "cache.py").write_text(source)
    assert "$ loadgen suspects cache.py\n" + cli("suspects", "cache.py", out=False).stdout == session
