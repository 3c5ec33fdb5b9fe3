import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from loadgen.machine.guardian import tree
from loadgen.machine.needs import free_port
from loadgen.machine.workspace import Workspace
from loadgen.probe.code import Code
from loadgen.probe.mailbox import Probe
from loadgen.profiler.explain import Totals, explain
from loadgen.profiler.watch import ProfileEvidence, Subject, watching
from loadgen.stores.postgres.store import open_postgres

SERVICES = Path(__file__).parent / "services"
FEWEST_SAMPLES = 30


def _pythons():
    """This Python, and one of each other version from 3.9 to 3.14 that is on PATH or installed by pyenv or uv."""
    found = {sys.version_info.minor: sys.executable}
    for minor in range(9, 15):
        places = (f".pyenv/versions/3.{minor}.*/bin/python", f".local/share/uv/python/*-3.{minor}.*/bin/python3")
        for python in [
            *(path for place in places for path in Path.home().glob(place)),
            shutil.which(f"python3.{minor}"),
        ]:
            if python and minor not in found and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
                found[minor] = str(python)
    return dict(sorted(found.items()))


def pytest_generate_tests(metafunc):
    if "python" in metafunc.fixturenames:
        pythons = _pythons()
        metafunc.parametrize("python", pythons.values(), ids=[f"3.{minor}" for minor in pythons])


class Bench:
    """Starts a program with the probe, and watches it without the rest of the runner."""

    services = SERVICES
    code = Code([SERVICES])

    def __init__(self, scratch):
        self.scratch = scratch
        self.log = scratch / "output"

    @staticmethod
    def marks(file, mark):
        lines = (SERVICES / file).read_text().splitlines()
        return [number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]

    @contextlib.contextmanager
    def start(self, command, *, ready="ready", active=True, env=None, database=None):
        probe = Probe(self.scratch, active=active)
        env = probe.environment({**os.environ, **(env or {})})
        with self.log.open("w") as log:
            process = subprocess.Popen(command, env=env, cwd=SERVICES, stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + 60
            while ready not in self.log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, self.log.read_text()
                time.sleep(0.02)
            stores = {"postgres": database} if database else {}
            yield Subject(
                service=lambda: [member.pid for member in tree(process.pid)],
                scratch=self.scratch,
                probe=probe,
                stores=stores,
            )
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def profile(self, route, *, users, seconds=1.2, probed=True):
        port = free_port()
        command = [sys.executable, *([] if probed else ["-E"]), "-m", "uvicorn", "planted:app", f"--port={port}"]
        with self.start([*command, "--no-access-log"], ready="running on") as subject:
            return asyncio.run(self._profile(subject, port, route, users, seconds))

    async def _profile(self, subject, port, route, users, seconds):
        # As `profile` does, or the first request's imports would pass for the cause.
        await _user(port, route, time.monotonic() + 0.05)
        # The load lasts until py-spy has its samples, which on a busy machine takes longer.
        self.evidence, latencies, duration = ProfileEvidence(), [], 0.0
        while self.evidence.samples.taken < FEWEST_SAMPLES and not self.evidence.samples.problem and duration < 30:
            async with watching(subject, self.evidence):
                started = time.monotonic()
                each = await asyncio.gather(*(_user(port, route, started + seconds) for _ in range(users)))
                latencies += [latency for user in each for latency in user]
                duration += time.monotonic() - started
        self.totals = Totals(requests=len(latencies), latency_s=sum(latencies), duration_s=duration)
        return explain(self.evidence, self.evidence.usage(duration), self.code, self.totals)


async def _user(port, route, until):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    while (sent := time.monotonic()) < until:
        writer.write(f"GET /{route} HTTP/1.1\r\nhost: test\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        latencies.append(time.monotonic() - sent)
    writer.close()
    return latencies


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    with Workspace() as workspace, asyncio.Runner() as runner:
        stack, log = contextlib.AsyncExitStack(), tmp_path_factory.mktemp("postgres") / "postgres.log"
        try:
            yield runner.run(stack.enter_async_context(open_postgres(None, None, workspace, log)))
        finally:
            runner.run(stack.aclose())


@pytest.fixture(scope="session")
def private_dsn(database):
    return database.dsn
