"""Reads the exceptions that the probe has noted. For a process without the probe, it finds them in the log."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from loadgen.machine import logs
from loadgen.machine.stack_traces import StackTrace, may_hold_one, stack_traces
from loadgen.probe.code import Frame, Stack

_READING_S = 2.0
_PYTHONS_OWN_WORDS = {"Task exception was never retrieved": "task", "Exception in thread": "thread"}


class Raised(msgspec.Struct, kw_only=True):
    """An exception that may be unhandled. `kind` says where it ended up, and `types` names its class and the bases.

    `stacks` are its own and its causes'. Each ends with the frame that caught it. `logged_at` is the line that logged
    it, where only that told of it. It was raised at `time` on the monotonic clock, or if it `is_late`, at any time
    from `since` until then.
    """

    kind: str
    process: str
    time: float = 0.0
    is_late: bool = False
    since: float = -math.inf
    types: tuple[str, ...] = ()
    message: str = ""
    stacks: tuple[Stack, ...] = ()
    logged_at: Stack = ()
    job: str = ""
    thread_made: float | None = None
    language: str = "python"

    def is_between(self, start: float, end: float) -> bool:
        return start <= self.time and (self.since if self.is_late else self.time) <= end


class RaisedReader:
    """`succeeded` has the jobs that a retry has completed."""

    def __init__(self, noted: Path) -> None:
        self._noted, self._position = noted, 0
        self._log_sizes: dict[Path, int] = {}
        self._read_at = -math.inf
        self._watched: set[str] = set()
        self.succeeded: set[str] = set()
        self._job_signs: set[str] = set()

    @property
    def no_job_was_taken(self) -> bool:
        """Says whether jobs were sent and a worker for them was started, but none has reached it."""
        return self._job_signs == {"job sent", "job worker"}

    def read(self, logs_by_process: Mapping[str, Path]) -> Iterator[Raised]:
        """Gives what is new since the last call."""
        yield from self._from_probe()
        since, self._read_at = self._read_at, time.monotonic()
        for process, log in logs_by_process.items():
            if process not in self._watched:
                start, self._log_sizes[log] = self._log_sizes.get(log, 0), logs.size(log)
                for trace in stack_traces(logs.Excerpt(log, start, _READING_S).lines(may_hold_one)):
                    if trace.language != "node":  # Node ends on an unhandled one, so what it logs was handled.
                        yield _from_log(trace, process, since)

    def _from_probe(self) -> Iterator[Raised]:
        if logs.size(self._noted) <= self._position:
            return
        with self._noted.open("rb") as file:
            file.seek(self._position)
            while (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                try:
                    # This uses the standard decoder, since a message may hold a lone surrogate.
                    raised = msgspec.convert(json.loads(line), Raised)
                except ValueError:
                    continue  # A process was killed in the middle of its write.
                if raised.kind == "watched":
                    self._watched.add(raised.process)
                elif raised.kind == "succeeded":
                    self.succeeded.add(raised.job)
                elif raised.kind in ("job sent", "job worker", "job taken"):
                    self._job_signs.add(raised.kind)
                else:
                    yield raised


def stacks_of(trace: StackTrace) -> tuple[Stack, ...]:
    return tuple(tuple(Frame(*call) for call in each.calls) for each in (trace, *trace.causes))


def _from_log(trace: StackTrace, process: str, since: float) -> Raised:
    kind = next((kind for words, kind in _PYTHONS_OWN_WORDS.items() if words in " ".join(trace.before)), "log")
    name, _, message = trace.exception.partition(": ")
    return Raised(
        kind=kind,
        process=process,
        time=time.monotonic(),
        is_late=True,
        since=since,
        types=(name.rpartition(".")[2], "Exception"),
        message=message,
        stacks=stacks_of(trace),
        language=trace.language,
    )
