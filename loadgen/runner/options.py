"""What every command that sends load can be told."""

import contextlib
import os
import random
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loadgen.drive.driver import Fleet
from loadgen.runner.live import Snapshot
from loadgen.scenario.loads import Load


class Progress:
    """Receives news of what a run is doing. This base class shows nothing."""

    figures_every_s: float | None = None
    """How often it wants a round's figures. With None, they are not worked out."""

    def status(self, text: str) -> None:
        """Shows what is going on now, in place of the last status."""

    def figures(self, snapshot: Snapshot) -> None:
        """Shows how the round is going, in place of the last status."""

    def note(self, text: str) -> None:
        """Shows something that has finished."""

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """Take the status off the screen while something else is printed."""
        return contextlib.nullcontext()


@dataclass(frozen=True, kw_only=True)
class Options:
    """`users`, `rounds` and `duration` replace the load's own, and `timeouts` the scenario's for some variants."""

    users: int | None = None
    rounds: int | None = None
    duration: float | None = None
    seed: int = field(default_factory=lambda: random.SystemRandom().randrange(10**6))
    out: Path | None = None
    allow_hosts: Sequence[str] = ()
    fleet: Fleet = field(default_factory=Fleet)
    progress: Progress = field(default_factory=Progress)
    timeouts: Mapping[str, float] = field(default_factory=dict)
    serial: bool = field(default_factory=lambda: os.environ.get("LOADGEN_SERIAL") != "0")
    """Whether a burst that fails is run again, one user at a time."""

    def apply(self, load: Load) -> Load:
        return load.overridden(self.users, self.rounds, self.duration)

    def flags(self) -> str:
        """Gives the flags that repeat these options."""
        fleet = self.fleet
        values = [("--users", self.users), ("--rounds", self.rounds), ("--duration", self.duration)]
        values += [("--seed", self.seed), ("--processes", fleet.processes if fleet != Fleet() else None)]
        words = [word for flag, value in values if value is not None for word in (flag, str(value))]
        if fleet.remote:
            host = f"[{fleet.host}]" if ":" in fleet.host else fleet.host
            words += ["--expect-workers", str(fleet.remote), "--bind", f"{host}:{fleet.port}"]
        return shlex.join(words + [word for host in self.allow_hosts for word in ("--allow-host", host)])
