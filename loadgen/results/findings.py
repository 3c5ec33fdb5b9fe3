"""Defines what a profile or a hang capture leaves in a result: findings, and the files behind them."""

from typing import Literal

import msgspec

FindingKind = Literal[
    "lock",
    "pool",
    "n-plus-one",
    "scan",
    "idle-transaction",
    "leak",
    "blocking-call",
    "await",
    "cpu",
    "worker",
    "time",
    "deadlock",
    "hang",
    "error",
    "generator",
]
CaptureKind = Literal["flamegraph", "speedscope", "differential", "stacks"]


class Site(msgspec.Struct, frozen=True):
    """A site is a line of the service's code, with its part in a finding, such as "taken at" or "holder awaits"."""

    role: str
    file: str
    line: int
    function: str = ""
    source: str = ""


class Statement(msgspec.Struct, frozen=True):
    """Holds an SQL statement and its part in a finding, such as "blocking" or "blocked"."""

    role: str
    sql: str
    lock_mode: str = ""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A finding is one cause of lost time. `file` and `line` are the code to change, or None if none is to blame."""

    # This is a FindingKind, or the name of any kind of store.
    kind: str
    file: str | None = None
    line: int | None = None
    message: str
    # This is the name of the requests that cause it, where that is known.
    operation: str | None = None
    # This is the name of the service or worker that it is in, where that is known.
    process: str | None = None
    # The cause accounts for this part of request time, or of a worker's time, from 0 to 1. Findings are ranked by it.
    share: float | None = None
    # The share is of the time of `process`, a worker, and not of request time.
    in_worker: bool = False
    # The measured hold time allows at most this rate.
    ceiling_per_second: float | None = None
    sites: list[Site] = []
    statements: list[Statement] = []

    @property
    def share_in_words(self) -> str:
        whole = f"{self.process or 'a worker'}'s time" if self.in_worker else "request time"
        return "" if self.share is None else f"{self.share:.0%} of {whole}"


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    """A capture is a saved file. `path` is relative to the run folder."""

    kind: CaptureKind
    title: str
    path: str


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Holds what a group of processes used during a profiled round. One busy core is a `cpu_cores` of 1.

    Each service and worker has its own, with the `name` "service" and its own name in `process`.
    """

    name: Literal["service", "database", "generator"]
    process: str | None = None
    processes: int
    cpu_cores: float
    busiest_process_cores: float
    peak_memory_bytes: int
    peak_descriptors: int


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """Holds all that was learned about one variant. `notes` say which sources were missing, and how to get them."""

    findings: list[Finding] = []
    captures: list[Capture] = []
    usage: list[Usage] = []
    notes: list[str] = []
