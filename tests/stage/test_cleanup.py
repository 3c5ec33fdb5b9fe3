import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import loadgen
from loadgen.history.history import History
from loadgen.machine.guardian import is_running
from loadgen.machine.workspace import Workspace
from tests.servers import scenario_text, wait_until

TASK = """
    @scenario.task
    def call(user):
        user.get("/ok" if user.round < 2 else "/hang")
"""
# Its grandchild leaves the process group and the tree, and keeps neither environment nor descriptors.
DAEMON = """
    import os, time
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            open("%s", "w").write(str(os.getpid()))
            os.closerange(0, 1024)
            os.execve("/bin/sleep", ["another title", "300"], {})
        os._exit(0)
    time.sleep(300)
"""


def stopped(process):
    return process.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize(
    ("number", "in_pause"),
    [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, False), (signal.SIGKILL, True)],
)
def test_nothing_outlives_the_coordinator_and_the_history_so_far_is_readable(write, tmp_path, number, in_pause):
    daemon = write("daemon.py", DAEMON % (tmp_path / "daemon.pid"))
    stores = not in_pause
    options = "postgres=Postgres(), redis=Redis(), " * stores + f"workers=['{{python}} {daemon}']"
    task = TASK.replace("< 2", "< 10**6") if in_pause else TASK
    path = write("s.py", scenario_text(options=options, load="Burst(users=50, rounds=10000, stagger=0)"), task)
    history = tmp_path / "out/variants/default/history.jsonl"
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chmod(scratch, 0o755)
        command = [sys.executable, "-m", "loadgen", "run", path, "--out", tmp_path / "out"]
        env, printed = os.environ | {"TMPDIR": scratch}, tmp_path / "printed"
        with printed.open("w") as stderr, subprocess.Popen(command, env=env, stderr=stderr) as coordinator:
            try:
                wait_until(lambda: history.exists() and len(History(history)) >= 100)
                family = psutil.Process(coordinator.pid).children(recursive=True)
                service = next(process for process in family if is_running(process) and "wild.py" in process.cmdline())
                family.append(psutil.Process(int(wait_until((tmp_path / "daemon.pid").read_text))))
                assert any(Path(scratch).rglob("PG_VERSION")) == stores
                with pytest.raises(loadgen.LoadgenError, match="still writing"):
                    loadgen.run(path, out=tmp_path / "out")
                if in_pause:
                    freeze_during_a_pause(coordinator, service)
            finally:
                coordinator.send_signal(number)
                coordinator.send_signal(signal.SIGCONT)
            for _ in range(2 if number == signal.SIGINT else 0):
                time.sleep(0.05)
                coordinator.send_signal(number)
            try:
                assert coordinator.wait(60) == (-number if number == signal.SIGKILL else 130)
            finally:
                coordinator.kill()
        wait_until(lambda: not any(map(is_running, family)) and not os.listdir(scratch), 20)
    assert len(History(history)) >= 100
    assert "Traceback" not in printed.read_text()
    assert (tmp_path / "out/report.html").exists() == (number != signal.SIGKILL)
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (result["verdict"], result["complete"]) == ("inconclusive", False)


def freeze_during_a_pause(coordinator, service):
    while True:
        while not stopped(service):
            assert coordinator.poll() is None
        coordinator.send_signal(signal.SIGSTOP)
        wait_until(lambda: stopped(psutil.Process(coordinator.pid)))
        if stopped(service):
            return
        coordinator.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("moment", ["typer", "s.py"])
def test_ctrl_c_during_our_imports_or_the_scenarios(write, tmp_path, moment):
    program = f"""
        import runpy, signal, sys
        def interrupt(event, arguments):
            if event in ("import", "open") and str(arguments[0]).endswith({moment!r}):
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        runpy.run_module("loadgen", run_name="__main__")
    """
    command = [sys.executable, write("start.py", program), "run", write("s.py", scenario_text(), TASK)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (130, "")


def test_a_service_that_daemonises_is_named_and_ended(write, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = f"{{python}} -m gunicorn --daemon --bind 127.0.0.1:{port} wsgiref.simple_server:demo_app"
    with pytest.raises(loadgen.LoadgenError, match="in the foreground") as raised:
        loadgen.run(write("s.py", scenario_text(command), TASK), out=tmp_path / "out")
    assert raised.value.exit_code == 4
    assert not [
        each for each in psutil.process_iter(["cmdline"]) if f"127.0.0.1:{port}" in (each.info["cmdline"] or ())
    ]


def test_a_daemon_ends_with_its_own_command_and_nothing_else_does(tmp_path):
    async def daemon_of(workspace, name, stack):
        script = f"setsid env -i /bin/sleep 300 & echo $! > {tmp_path / name}"
        process = await stack.enter_async_context(workspace.process(name, ["sh", "-c", script], log=tmp_path / "log"))
        wait_until(process.exit_status)
        daemon = psutil.Process(int((tmp_path / name).read_text()))
        wait_until(lambda: daemon.cmdline() == ["/bin/sleep", "300"])
        return process, daemon

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            _, of_another_run = await daemon_of(stack.enter_context(Workspace()), "other", stack)
            with Workspace() as workspace:
                setup, of_setup = await daemon_of(workspace, "setup", stack)
                service, of_service = await daemon_of(workspace, "service", stack)
                await setup.wait(1)
                await setup.stop()
                await service.stop()
                assert list(map(is_running, (of_service, of_setup, of_another_run))) == [False, True, True]
            assert list(map(is_running, (of_setup, of_another_run))) == [False, True]

    asyncio.run(main())
