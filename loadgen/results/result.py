"""Defines result.json: a run's verdicts with their evidence. A new field has a default, so that old folders open."""

from typing import Literal

import msgspec
from msgspec import field

from loadgen.errors import ExitCode
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.capacity import Capacity
from loadgen.results.comparison import Comparison
from loadgen.results.figures import (
    GateFigures,
    Generator,
    Latency,
    OperationFigures,
    Requests,
    ScheduleFigures,
    StepFigures,
)
from loadgen.results.findings import Capture, Finding
from loadgen.results.judgement import KeyAtFault
from loadgen.results.own_figures import GaugeFigures, MeasureFigures
from loadgen.results.races import Explored, Race
from loadgen.results.trace import TracedRequest
from loadgen.results.verdict import RANK, Verdict
from loadgen.wording import subject

FORMAT = 1


class CheckResult(msgspec.Struct, kw_only=True):
    """Sums up one check over all rounds. The evidence is from `round`, the first with the worst verdict.

    `rule` is what the check demands, and `source` where it looked. `examined` counts what could have made it fail.
    `operation` is set on a limit from `Limits(per=)`, and `gauge` on a gauge's. `serially` is how a check that failed
    in a burst fared with the users one at a time. `needed` is set if it is inconclusive only for examining less.

    `operations` are a sample, and `at_fault` marks those of their keys that broke the rule.
    """

    name: str
    verdict: Verdict
    message: str
    rule: str = ""
    source: str = ""
    round: int | None = None
    expected: str | None = None
    observed: str | None = None
    operations: list[Operation] = field(default_factory=list)
    at_fault: list[KeyAtFault] = field(default_factory=list)
    rounds: int = 0
    failed_rounds: list[int] = field(default_factory=list)
    examined: int | None = None
    operation: str | None = None
    gauge: str | None = None
    serially: Verdict | None = None
    needed: int | None = None


class RoundResult(msgspec.Struct, kw_only=True):
    """`folder` holds its history. A round that is not `measured`, a warm-up, counts in no figure.

    `loaded_s` is the part of `duration_s` in which it had load, where it took turns with another service.
    """

    index: int
    folder: str = ""
    measured: bool = True
    mode: Literal["gated", "staggered", "timed", "serial"]
    verdict: Verdict = "inconclusive"
    started_s: float
    duration_s: float
    loaded_s: float | None = None
    requests: Requests
    errors: int
    timeouts: int
    throughput: float
    latency: Latency | None
    generator: Generator
    gate: GateFigures | None = None
    stagger_s: float | None = None
    schedule: ScheduleFigures | None = None
    faults: list[FaultRecord] = field(default_factory=list)


class ServiceModel(msgspec.Struct, kw_only=True):
    """Describes how the service ran. The counts are None for a service given by URL.

    With `quick_commits`, a store did not wait for the disk as it would in production. Older results have None.
    """

    started_by: str
    processes: int | None = None
    threads: int | None = None
    workers: list[str] = field(default_factory=list)
    services: dict[str, str] = field(default_factory=dict)
    stores: list[str] = field(default_factory=list)
    quick_commits: bool | None = None


class VariantResult(msgspec.Struct, kw_only=True):
    """`folder` holds its history.jsonl and logs, and is relative to the run folder.

    `logged_by` names the process that `traceback` is from.
    """

    name: str
    verdict: Verdict
    requests: Requests = field(default_factory=Requests)
    throughput: float = 0.0
    checks: list[CheckResult] = field(default_factory=list)
    errors: int = 0
    excused_errors: int = 0
    latency: Latency | None = None
    operations: list[OperationFigures] = field(default_factory=list)
    measures: list[MeasureFigures] = field(default_factory=list)
    gauges: list[GaugeFigures] = field(default_factory=list)
    steps: list[StepFigures] = field(default_factory=list)
    generator: Generator = field(default_factory=Generator)
    schedule: ScheduleFigures | None = None
    rounds: list[RoundResult] = field(default_factory=list)
    about: str = ""
    expect_fail: list[str] = field(default_factory=list)
    load: str = ""
    service: ServiceModel | None = None
    traceback: str | None = None
    logged_by: str = ""
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    folder: str = ""
    repeat: str = ""

    @property
    def traceback_heading(self) -> str:
        return f"{subject(self.logged_by)} logged"

    def problems(self) -> list[CheckResult]:
        """Lists the checks that did not pass, failures first."""
        return sorted((check for check in self.checks if check.verdict != "pass"), key=lambda c: -RANK[c.verdict])


class Result(msgspec.Struct, kw_only=True):
    """`complete` is False if the run was interrupted or broke off. `folder` is where the run folder was written."""

    format: int = FORMAT
    verdict: Verdict
    reason: str = ""
    command: Literal["run", "burst", "compare", "profile", "capacity", "demo", "diff", "trace", "explore"] = "run"
    scenario: str = ""
    complete: bool = False
    variants: list[VariantResult] = field(default_factory=list)
    comparison: Comparison | None = None
    findings: list[Finding] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    capacity: Capacity | None = None
    sizing: list[Capacity] = field(default_factory=list)
    trace: list[TracedRequest] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    warnings: list[Race] = field(default_factory=list)
    explored: Explored | None = None
    notes: list[str] = field(default_factory=list)
    seed: int = 0
    started_at: str = ""
    duration_s: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    git_revision: str | None = None
    repeat: str = ""
    folder: str = ""

    @property
    def exit_code(self) -> ExitCode:
        return {"pass": ExitCode.PASS, "fail": ExitCode.FAIL, "inconclusive": ExitCode.INCONCLUSIVE}[self.verdict]

    def searches(self) -> list[Capacity]:
        """Lists the searches for capacity: the only one, or one for each variant."""
        return [self.capacity] if self.capacity else self.sizing

    def failing_races(self) -> list[Race]:
        """Lists the races that fail the run, and with --strict the warnings that do."""
        warnings = self.warnings if self.explored and self.explored.strict else []
        return [race for race in self.races + warnings if race.accepted is None]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=2).decode() + "\n"
