"""Finds what this machine has and lacks, by the same look-ups that a run would use."""

import asyncio
import re
import socket
import subprocess
import sys
from pathlib import Path

import msgspec

from loadgen.errors import StageError
from loadgen.machine.needs import raise_open_files
from loadgen.profiler import spy
from loadgen.stores.kinds import KINDS

# As the probe does in a profiled service, it lets loadgen and its children attach (PR_SET_PTRACER).
_SUBJECT = """
import ctypes, os, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(0x59616D61, *map(ctypes.c_ulong, (os.getppid(), 0, 0, 0)))
print(flush=True)
sys.stdin.read()
"""


class Diagnosis(msgspec.Struct, frozen=True):
    name: str
    ok: bool
    needed_for: str
    found: str
    remedy: str = ""


def examine(users: int) -> list[Diagnosis]:
    return [
        *(_server(kind.title, kind.program(), kind.install) for kind in KINDS.values() if kind.install),
        _py_spy(),
        _open_files(users),
        _backlog(users),
    ]


def _server(name: str, program: Path | None, install: str) -> Diagnosis:
    use = f"scenarios with a private {name}()"
    if program is None:
        return Diagnosis(name, False, use, "not found", install)
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return Diagnosis(name, False, use, f"{program} does not run", install)
    version = re.search(rb"\d+(\.\d+)+", printed)
    return Diagnosis(name, True, use, f"{version[0].decode()} at {program}" if version else str(program))


def _py_spy() -> Diagnosis:
    use = "CPU use and blocking calls in `profile`"
    # Settings do not tell the whole story (Yama, seccomp, capabilities), so attach to a real process.
    with subprocess.Popen(
        [sys.executable, "-I", "-c", _SUBJECT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as subject:
        assert subject.stdout
        subject.stdout.readline()
        try:
            asyncio.run(spy.dump(subject.pid))
        except spy.Unavailable as error:
            return Diagnosis("py-spy", False, use, "may not attach" if error.refused else "does not work", str(error))
    return Diagnosis("py-spy", True, use, "may attach to a service that loadgen starts")


def _open_files(users: int) -> Diagnosis:
    use = f"{users:,} connections at once"
    try:
        return Diagnosis("open files", True, use, f"{raise_open_files(users):,}")
    except StageError as error:
        return Diagnosis("open files", False, use, "too few", str(error))


def _backlog(users: int) -> Diagnosis:
    use = f"{users:,} connections that a busy service has yet to accept"
    setting = "net.core.somaxconn" if sys.platform == "linux" else "kern.ipc.somaxconn"
    try:
        if sys.platform == "linux":
            most = int(Path("/proc/sys/net/core/somaxconn").read_text())
        else:
            most = int(subprocess.check_output(["/usr/sbin/sysctl", "-n", setting]))
    except (OSError, subprocess.SubprocessError):
        return Diagnosis(
            "listen backlog", False, use, f"{setting} cannot be read", f"See that it is {users:,} or more."
        )
    if most >= users:
        return Diagnosis("listen backlog", True, use, f"{most:,}")
    remedy = (
        f"Raise it with `sudo sysctl -w {setting}={max(users, socket.SOMAXCONN)}`, and the server's own backlog too."
    )
    return Diagnosis("listen backlog", False, use, f"{most:,}", remedy)
