import collections
import contextlib
import os
import pty
import subprocess
import sys

from tests.servers import scenario_text


def test_a_shape_of_users_over_two_processes(cli, write):
    tasks = """
        import time

        @scenario.task
        def browse(user):
            user.get("/ok", key=user.load.users)
            time.sleep(600 if user.index == 0 else 0.05)
            user.get("/ok", name="after")
    """
    load = "Shape(users=[(0, 2), (0.2, 2), (0, 0), (0.7, 0), (0, 5), (0.8, 5)])"
    done = cli("run", write("s.py", scenario_text(load=load), tasks), "--processes", 2, timeout=60)
    assert done.code == 0, done
    assert "Warning" not in done.stderr
    start, early, users = done.variant()["rounds"][0]["started_s"], collections.Counter(), set()
    for operation in done.history():
        if operation["name"] == "browse":
            users.add(operation["user"])
            if operation["sent"] - start < 0.89:
                early[operation["user"]] += 1
            assert operation["key"] == 5
    assert users == {0, 1, 2, 3, 4}
    # A stall can only lower these counts. Without the pause, user 1 would start 18 tasks.
    assert early <= collections.Counter({0: 1, 1: 5})
    names = collections.Counter(operation["name"] for operation in done.history())
    assert names["after"] == names["browse"] - 1, "all finish their tasks, but for the one that would sleep on"


def test_in_a_terminal_the_figures_are_live_and_a_refused_log_in_is_named(write, tmp_path):
    tasks = """
        @scenario.on_start
        def log_in(user):
            user.post("/status/409")
            user.post("/status/401")

        @scenario.task
        def browse(user):
            user.get("/status/403")
            print("printed by a task")
    """
    path = write("s.py", scenario_text(load="Shape(per_second=[(0, 10), (2, 10)])"), tasks)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "loadgen", "run", path, "--out", tmp_path / "out"]
    env, shown = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(65536):
                shown += chunk
    text = shown.decode()
    live = text.partition("(timed)")[0]
    assert process.returncode == 3, text
    assert all(part in live for part in ("of 2 s", "a second", "p95", "browse")), text
    assert text.count("printed by a task") == 20
    assert "POST /status/401 got 401" in text
    assert "/status/409 got" not in text


def test_a_load_process_imports_no_runner_and_locusts_web_interface_only_on_demand():
    code = """if True:
        import sys, loadgen.drive.swarm, locust.env
        from loadgen import *
        assert not {"flask", "rich", "loadgen.runner.context"} & set(sys.modules)
        ui = locust.env.Environment().create_web_ui(delayed_start=True)
        assert type(ui) is locust.web.WebUI
    """
    subprocess.run([sys.executable, "-c", code], check=True)
