"""Adds up one variant's rounds, over one stage or many, into its result."""

import collections
from array import array
from collections.abc import Iterator

from loadgen.analysis import limits
from loadgen.analysis.tally import Tally, summarise, total_schedule, worst_health
from loadgen.history.operation import Operation
from loadgen.results.figures import Latency, Requests
from loadgen.results.findings import Finding
from loadgen.results.judgement import SHOWN, Judgement
from loadgen.results.result import CheckResult, RoundResult, ServiceModel, VariantResult
from loadgen.results.verdict import RANK, worst
from loadgen.scenario.limits import Limits
from loadgen.scenario.loads import Load
from loadgen.stage.plan import Plan

ERRORS = "errors"
LIMITS = frozenset({ERRORS, "p50", "p95", "p99", "min_throughput", "schedule"})
# The checks that loadgen itself makes. A check of the user's with one of these names is renamed.
BUILT_IN = LIMITS | {"service", "tasks", "load", "faults", "generator", "on_start", "prepare", "before_round"}


class Scorecard:
    def __init__(self, plan: Plan, load: Load, limits: Limits, repeat: str) -> None:
        self.plan, self.load, self.limits, self.repeat = plan, load, limits, repeat
        self.rounds: list[RoundResult] = []
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.folder = ""
        self.service: ServiceModel | None = None
        self.traceback: str | None = None
        self.running = True
        """Until its rounds have ended in good order, a variant cannot pass."""
        self._checks: dict[str, CheckResult] = {}
        self._tested: set[str] = set()
        self._errors: collections.Counter[str] = collections.Counter()
        self._error_examples: list[Operation] = []
        self._excused = 0
        self._latencies = array("d")

    def judge(self, name: str, judgement: Judgement, round: int | None, rule: str = "", source: str = "") -> None:
        """Keeps the evidence of the first round with the worst verdict."""
        known = self._checks.get(name)
        check = _check_result(name, judgement, round, rule, source)
        if known:
            check.rounds, check.failed_rounds = known.rounds, known.failed_rounds
            if name in self._tested and (judgement.untested or RANK[known.verdict] >= RANK[check.verdict]):
                check = known
        if not judgement.untested:
            self._tested.add(name)
        check.rounds += 1
        if judgement.verdict == "fail" and round is not None:
            check.failed_rounds.append(round)
        self._checks[name] = check

    def add_round(self, round: RoundResult, counts: Tally) -> None:
        self.rounds.append(round)
        self._errors += counts.errors
        self._excused += counts.excused
        self._error_examples = (self._error_examples + counts.error_examples)[:SHOWN]
        if round.measured:
            self._latencies.extend(counts.latencies)

    def result(self) -> VariantResult:
        measured = [round for round in self.rounds if round.measured]
        duration_s = sum(round.duration_s for round in measured)
        result = VariantResult(
            name=self.plan.name,
            verdict="inconclusive",
            requests=Requests(
                *(sum(getattr(round.requests, name) for round in self.rounds) for name in Requests.__struct_fields__)
            ),
            throughput=sum(round.requests.ok for round in measured) / duration_s if duration_s else 0.0,
            errors=self._errors.total(),
            excused_errors=self._excused,
            latency=self._latency(measured),
            generator=worst_health([round.generator for round in measured]),
            schedule=total_schedule(round.schedule for round in measured),
            rounds=self.rounds,
            about=self.plan.variant.about,
            expect_fail=list(self.plan.variant.expect_fail),
            load=str(self.load),
            service=self.service,
            findings=self.findings,
            notes=self.notes,
            folder=self.folder,
            repeat=self.repeat,
        )
        result.checks = [*self._checks.values(), *self._limit_checks(result)]
        result.verdict = worst([check.verdict for check in result.checks] + ["inconclusive"] * self.running)
        result.traceback = self.traceback if result.verdict != "pass" else None
        return result

    def _latency(self, measured: list[RoundResult]) -> Latency | None:
        return measured[0].latency if len(measured) == 1 else summarise(self._latencies)

    def _limit_checks(self, result: VariantResult) -> Iterator[CheckResult]:
        """Limits are for the variant as a whole, so one slow round among many does not fail it."""
        if not self.rounds:
            return
        allowed, generator = self.limits, result.generator
        judgement = limits.judge_errors(self._errors, result.requests.total, allowed.error_rate, self._error_examples)
        erring = [round.index for round in self.rounds if round.errors and judgement.verdict == "fail"]
        rule = f"At most {allowed.error_rate:.2%} of requests get a 5xx, a time-out or a broken connection."
        errors = _check_result(ERRORS, judgement, erring[0] if erring else None, rule)
        errors.rounds, errors.failed_rounds = len(self.rounds), erring
        yield errors
        for name, limit_s in allowed.latencies().items():
            judgement = limits.judge_latency(name, limit_s, result.latency, generator)
            yield _check_result(name, judgement, None, f"The {name} latency is at most {limit_s:g} s.")
        if allowed.min_throughput is not None:
            judgement = limits.judge_throughput(allowed.min_throughput, result.throughput, generator)
            rule = f"At least {allowed.min_throughput:g} operations a second are ok."
            yield _check_result("min_throughput", judgement, None, rule)
        if result.schedule:
            judgement = limits.judge_schedule(result.schedule, generator)
            yield _check_result("schedule", judgement, None, "Every task that falls due is started.")


def _check_result(name: str, judgement: Judgement, round: int | None, rule: str, source: str = "") -> CheckResult:
    return CheckResult(
        name=name,
        verdict=judgement.verdict,
        message=judgement.message,
        rule=rule,
        source=source,
        round=round if judgement.verdict != "pass" else None,
        expected=judgement.expected,
        observed=judgement.observed,
        operations=judgement.operations,
    )
