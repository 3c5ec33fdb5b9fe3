from pathlib import Path

import pytest

from tests.servers import scenario_text

SERVICE = f"{{python}} {Path(__file__).with_name('waiting.py')} {{port}}"


@pytest.mark.parametrize(("path", "code"), [("claim", 1), ("locked", 0), ("queue_once", 1), ("queue", 0)])
def test_a_requests_wait_is_a_step_and_a_consumed_job_still_counts(cli, tmp_path, path, code):
    task = f"@scenario.task\ndef send(user):\n    user.post('/{path}')\n"
    (tmp_path / "s.py").write_text(scenario_text(SERVICE, "redis=Redis()", {"REDIS": "{redis}"}) + task)
    finished = cli("explore", "s.py")
    assert (finished.code, bool(finished.result["races"])) == (code, bool(code)), finished
