"""Tells which line of a Python service sent each step that the tap saw."""

from pathlib import Path

from loadgen.errors import writing
from loadgen.profiler.code import Code
from loadgen.profiler.locate import Sender, Senders
from loadgen.profiler.mailbox import Probe
from loadgen.runner.watcher import Watcher
from loadgen.tap.step import WireStep


class Locator(Watcher):
    """For one session, beside a TapWatcher. It slows the service a little, so it has no place in measured rounds."""

    _senders: Senders | None = None

    def environment(self, env: dict[str, str], scratch: Path) -> dict[str, str]:
        with writing(scratch):
            probe = Probe(scratch, active=False)
            self._senders = Senders(probe)
        return probe.environment(env)

    def locate(self, step: WireStep, code: Code) -> Sender | None:
        """Ask while the session is open. None if no Python code is known to have sent the step."""
        return self._senders.locate(step, code) if self._senders else None
