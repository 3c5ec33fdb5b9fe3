from pathlib import Path

import pytest

from tests.servers import scenario_text

SERVICE = f"{{python}} {Path(__file__).with_name('background.py')} {{port}}"


@pytest.mark.parametrize("safe", ["no", "yes"])
@pytest.mark.parametrize(
    ("paths", "spoilt"), [("view", "views"), ("order export", "shipped"), ("announce", "news"), ("pay", "payments")]
)
def test_a_race_that_shows_only_afterwards_is_told_from_its_fix(cli, tmp_path, paths, spoilt, safe):
    tasks = "".join(f"@scenario.task\ndef {path}(user):\n    user.post('/{path}')\n" for path in paths.split())
    text = scenario_text(f"{SERVICE} {paths}", "redis=Redis()", {"REDIS": "{redis}", "SAFE": safe})
    (tmp_path / "s.py").write_text(text + tasks)
    finished = cli("explore", "s.py")
    assert finished.code == (safe == "no"), finished
    assert all(spoilt in race["message"] for race in finished.result["races"])
