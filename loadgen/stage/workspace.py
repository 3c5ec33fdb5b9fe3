"""What all the stages of a run share: the clock, the redactor, scratch space, and the guardian of their processes."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import psutil

from loadgen.errors import StageError, writing
from loadgen.redaction.redactor import Redactor
from loadgen.stage import guardian

_SHELL_OPERATORS = frozenset({"&&", "||", "|", ";", ">", ">>", "<", "2>&1"})


class Workspace:
    def __init__(self) -> None:
        self.epoch = time.monotonic()
        self.redactor = Redactor()
        self.token = secrets.token_hex(8)
        # -P keeps this folder, which has a redis.py, off the script's import path.
        command = [sys.executable, "-P", guardian.__file__, self.token, str(os.getpid())]
        self._guardian = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, start_new_session=True
        )

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._guardian.communicate(b'["finish"]\n')

    def now(self) -> float:
        """Seconds on the history's clock."""
        return time.monotonic() - self.epoch

    def scratch(self, parent: str | None = None) -> Path:
        """A new private directory, removed when the run ends, however it ends."""
        with writing(Path(parent or os.environ.get("TMPDIR", "/tmp"))):
            path = Path(parent or tempfile.gettempdir(), f"loadgen-{secrets.token_hex(6)}")
            self.order("remove", str(path))
            path.mkdir(mode=0o700)
        return path

    def order(self, *words: str | int) -> None:
        assert self._guardian.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._guardian.stdin.write(json.dumps(words).encode() + b"\n")

    @contextlib.asynccontextmanager
    async def process(
        self,
        name: str,
        command: Sequence[str],
        *,
        log: Path | None,
        env: Mapping[str, str] | None = None,
        stop_signal: int = signal.SIGTERM,
        **options: Any,
    ) -> AsyncIterator["Process"]:
        """Run a command in a process group of its own. With no `log`, its output goes to our standard error."""
        process = Process(self, name, command, log, os.environ if env is None else env, stop_signal, options)
        try:
            process.start()
            yield process
        finally:
            await process.stop()


class Process:
    """A command that we started, with everything that it starts in turn."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[str],
        log: Path | None,
        env: Mapping[str, str],
        stop_signal: int,
        options: Mapping[str, Any],
    ) -> None:
        self.name, self.command, self.log = name, command, log
        self._workspace, self._stop_signal = workspace, stop_signal
        self._options = {**options, "env": {**env, guardian.MARK: workspace.token}}
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def start(self) -> None:
        with contextlib.ExitStack() as stack:
            output: Any = 2
            if self.log:
                with writing(self.log):
                    output = stack.enter_context(self.log.open("ab"))
            try:
                self._child = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    **self._options,
                )
            except OSError as error:
                raise StageError(
                    f"Cannot start {self.name}: {error.filename or self.command[0]}: {error.strerror}. Commands run "
                    "with no shell and your PATH. Give the program's full path, or use `{python} -m MODULE`."
                ) from None
        self._workspace.order("end", self._child.pid, self._stop_signal)

    def exit_status(self) -> str | None:
        """How it ended, or None while it runs."""
        code = self._child.poll() if self._child else None
        if code is None:
            return None
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        operators = sorted(_SHELL_OPERATORS.intersection(self.command))
        hint = f" (there is no shell, so {operators[0]} was an argument; use sh -c '...')" if operators else ""
        return f"exited with code {code}{hint}"

    async def wait(self, timeout_s: float) -> int | None:
        """The exit code, or None if it is still running after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while self._child and self._child.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return self._child.returncode if self._child else None

    def tree(self) -> list[psutil.Process]:
        return guardian.tree(self._child.pid) if self._child and self._child.poll() is None else []

    async def stop(self, first_signal: int | None = None) -> None:
        if child := self._child:
            self._child = None
            await asyncio.to_thread(guardian.end_groups, {child.pid: first_signal or self._stop_signal}, 1.0)
            child.wait()
            self._workspace.order("ended", child.pid)
