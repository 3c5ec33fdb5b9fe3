"""Adds up one variant's rounds, over one stage or many, into its result."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import msgspec

from loadgen.analysis import limits, operations, refusals, upstreams
from loadgen.analysis.gauges import GaugeReading, GaugeTally
from loadgen.analysis.measures import MeasureTally, RoundMeasures, judge_measure
from loadgen.analysis.steps import StepTally
from loadgen.analysis.tally import Counts, Tally, total_schedule, worst_health
from loadgen.analysis.task_coverage import TaskCoverage
from loadgen.results.figures import OperationFigures
from loadgen.results.findings import Finding
from loadgen.results.judgement import Judgement, inconclusive
from loadgen.results.result import CheckResult, RoundResult, ServiceModel, VariantResult
from loadgen.results.verdict import RANK, Verdict, worst
from loadgen.runner.gauges import source_of
from loadgen.scenario.gauge import Gauge
from loadgen.scenario.limits import Limits
from loadgen.scenario.loads import Load
from loadgen.stage.plan import Plan
from loadgen.wording import counted

ERRORS, TASKS, REFUSALS, OVERLAP, UNRUN = "errors", "tasks", "refusals", "overlap", "unrun tasks"
UNANSWERED = "unanswered waits"
EXCEPTIONS = "exceptions"
TASKS_RULE = "Every assert in a task holds."
LIMITS = frozenset({ERRORS, "p50", "p95", "p99", "min_throughput", "schedule"})
# These are the checks that loadgen itself makes. A check of the user's with one of these names is renamed.
BUILT_IN = LIMITS | {TASKS, REFUSALS, OVERLAP, UNRUN, UNANSWERED, "service", "load", "faults", "generator"}
BUILT_IN |= {EXCEPTIONS, "on_start", "prepare", "before_round"}


def is_limit(check: CheckResult) -> bool:
    return check.name in LIMITS or check.operation is not None or check.gauge is not None


def is_users(check: CheckResult) -> bool:
    """Whether it is a check, an invariant or an assert that the user wrote, and so about correctness."""
    return check.name == TASKS or not (check.name in BUILT_IN or is_limit(check))


class Scorecard:
    def __init__(self, plan: Plan, load: Load, limits: Limits, repeat: str, gauges: Sequence[Gauge] = ()) -> None:
        self.plan, self.load, self.limits, self.repeat = plan, load, limits, repeat
        self.rounds: list[RoundResult] = []
        self.steps = StepTally(load)
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.folder = ""
        self.service: ServiceModel | None = None
        self.traceback: str | None = None
        self.logged_by = ""
        self.running = True
        """Until its rounds have ended in good order, a variant cannot pass."""
        self.caps: Callable[[str], bool] = lambda operation: False
        """Whether a check limits an operation's successes."""
        self.overlapped = False
        self.tasks = TaskCoverage()
        self.load_as_run = load
        self.refused_set_up = ""
        self.serially: dict[str, Verdict] = {}
        self._checks: dict[str, CheckResult] = {}
        self._tested: set[str] = set()
        self._quoted: dict[str, RoundResult] = {}
        """Holds the round whose message each check has."""
        self._measured, self._warm_ups = Tally(limits.per or ()), Counts()
        self._excused = 0
        self.judges_gauges = True
        """Whether the gauges must keep their limits. They must be readable in any case."""
        self._measures = MeasureTally()
        self._gauges = [GaugeTally(gauge, str(source_of(gauge))) for gauge in gauges]

    def judge(self, name: str, judgement: Judgement, round: int | None, rule: str = "", source: str = "") -> None:
        """Adds one more round of a check, and keeps the evidence of the first round with the worst verdict."""
        check = self._merge(name, judgement, round, rule, source)
        check.rounds += 1
        if judgement.verdict == "fail" and round is not None:
            check.failed_rounds.append(round)

    def rejudge(self, name: str, judgement: Judgement, round: int, rule: str, source: str) -> None:
        """Adds a later judgement of the last round, which is counted already."""
        check = self._merge(name, judgement, round, rule, source)
        if judgement.verdict == "fail" and check.failed_rounds[-1:] != [round]:
            check.failed_rounds.append(round)

    def restate(self, name: str, judgement: Judgement, round: int | None, rule: str) -> None:
        """Adds a judgement that covers the earlier rounds too, so that its words replace theirs."""
        check = self._merge(name, judgement, round, rule, "")
        if check.verdict == judgement.verdict:
            check.message, check.observed = judgement.message, judgement.observed
        if judgement.verdict == "fail" and round is not None and check.failed_rounds[-1:] != [round]:
            check.failed_rounds.append(round)

    def _merge(self, name: str, judgement: Judgement, round: int | None, rule: str, source: str) -> CheckResult:
        known = self._checks.get(name)
        check = _check_result(name, judgement, round, rule, source)
        latest = self.rounds[-1] if self.rounds and self.rounds[-1].index == round else None
        if known:
            examined = [count for count in (known.examined, check.examined) if count is not None]
            check.rounds, check.failed_rounds = known.rounds, known.failed_rounds
            if name in self._tested and (judgement.untested or not self._outranks(check, known, latest)):
                check = known
            check.examined = sum(examined) if examined else None
        if latest and check is not known:
            self._quoted[name] = latest
        if name not in self._tested and judgement.untested and known:
            check.round = None  # No round tested it.
        if not judgement.untested:
            self._tested.add(name)
        self._checks[name] = check
        return check

    def _outranks(self, check: CheckResult, known: CheckResult, round: RoundResult | None) -> bool:
        """A worse verdict replaces a better one, and a pass in a measured round replaces one in a warm-up."""
        if check.verdict == known.verdict == "pass" and round and (quoted := self._quoted.get(check.name)):
            return round.measured and not quoted.measured
        return RANK[check.verdict] > RANK[known.verdict]

    def _over_all_rounds(self, check: CheckResult) -> CheckResult:
        """Makes a pass say which round its figures are from, since `examined` adds up all of them."""
        if check.verdict != "pass" or check.rounds < 2 or not (quoted := self._quoted.get(check.name)):
            return check
        if check.name == TASKS:
            return msgspec.structs.replace(check, message=f"{counted(check.examined or 0, 'assert')} held")
        stage = f" of {quoted.folder.rpartition('/')[2]}" if len({each.folder for each in self.rounds}) > 1 else ""
        round = f"round {quoted.index}" if quoted.measured else "the warm-up"
        return msgspec.structs.replace(check, message=f"{check.message} (figures from {round}{stage})")

    def add_round(self, round: RoundResult, counts: Tally) -> None:
        self.rounds.append(round)
        self._excused += counts.excused
        if round.measured:
            self._measured.absorb(counts)
        else:
            self._warm_ups.absorb(counts.blend())

    def add_own_figures(self, round: RoundResult, taken: RoundMeasures, readings: list[list[GaugeReading]]) -> None:
        self._measures.add_round(round, taken)
        for tally, own in zip(self._gauges, readings, strict=True):
            tally.add_round(round, own)

    def result(self) -> VariantResult:
        measured = [round for round in self.rounds if round.measured]
        duration_s = sum(round.loaded_s or round.duration_s for round in measured)
        blend = self._measured.blend()
        whole = blend.figures("", duration_s)
        result = VariantResult(
            name=self.plan.name,
            verdict="inconclusive",
            requests=whole.requests,
            throughput=whole.throughput,
            errors=whole.errors + self._warm_ups.errors.total(),
            excused_errors=self._excused,
            latency=whole.latency,
            operations=[self._figures(name, counts, duration_s) for name, counts in self._measured.by_name.items()],
            measures=self._measures.figures(),
            gauges=[tally.figures() for tally in self._gauges] if measured else [],
            steps=self.steps.figures(),
            generator=worst_health([round.generator for round in measured]),
            schedule=total_schedule(round.schedule for round in measured),
            rounds=self.rounds,
            about=self.plan.variant.about,
            expect_fail=list(self.plan.variant.expect_fail),
            load=str(self.load_as_run),
            service=self.service,
            findings=self.findings,
            notes=self.notes,
            folder=self.folder,
            repeat=self.repeat,
        )
        for check in filter(None, map(self._checks.get, (TASKS, EXCEPTIONS))):
            check.rounds = max(check.rounds, len(self.rounds))  # They hold in each, also where nothing was noted.
        result.checks = list(map(self._over_all_rounds, self._checks.values()))
        for check in filter(is_users, result.problems()):
            _mark(result, check, {operation.name for operation in check.operations})
        if self.rounds:
            result.checks += [*self._limit_checks(result, whole, blend), *self._evidence_checks(result)]
            result.checks += self._own_figure_checks(result)
        for check in result.checks:
            check.serially = self.serially.get(check.name)
        result.operations = operations.worst_first(result.operations)
        verdicts = [check.verdict for check in result.checks]
        result.verdict = worst([*verdicts, "inconclusive"] if self.running else verdicts)
        if result.verdict != "pass":
            result.traceback, result.logged_by = self.traceback, self.logged_by
        if self.plan.timed:
            result.notes = [*upstreams.notes_on_speed(result.generator), *result.notes]
        if self.refused_set_up and result.verdict != "pass":
            result.notes = [self.refused_set_up, *self.notes]
        return result

    def _figures(self, name: str, counts: Counts, duration_s: float) -> OperationFigures:
        figures = counts.figures(name, duration_s)
        figures.refused = 0 if self.caps(name) else figures.refused
        figures.verdict = "pass"
        return figures

    def _limit_checks(self, result: VariantResult, whole: OperationFigures, blend: Counts) -> Iterator[CheckResult]:
        """Limits are for the variant as a whole, so one slow round among many does not fail it."""
        yield (errors := self._errors(blend))
        if errors.verdict == "fail":
            _mark(result, errors, {each.name for each in result.operations if each.errors})
        for each in operations.judge_speed(self.limits, whole, blend, result.generator):
            yield _check_result(each.name, each.judgement, None, each.rule)
        if self.limits.per and any(round.measured for round in self.rounds):
            by_name = self._measured.by_name
            only_measured = {each.name for each in result.measures} - by_name.keys()
            per = {name: own for name, own in self.limits.per.items() if name not in only_measured}
            for each in operations.judge_each(per, result.operations, by_name, result.generator):
                check = _check_result(each.name, each.judgement, None, each.rule)
                _mark(result, check, set(each.operations))
                check.operation = each.operations[0] if len(each.operations) == 1 else "*"
                yield check
        if result.schedule:
            judgement = limits.judge_schedule(result.schedule, result.generator)
            yield _check_result("schedule", judgement, None, "Every task that falls due is started.")

    def _own_figure_checks(self, result: VariantResult) -> Iterator[CheckResult]:
        for measure in result.measures:
            per, latencies = self.limits.per or {}, self._measures.latencies[measure.name]
            for each in judge_measure(per, measure.name, latencies, self._measured.by_name, result.generator):
                measure.verdict = worst([measure.verdict or "pass", each.judgement.verdict])
                check = _check_result(each.name, each.judgement, None, each.rule)
                check.operation = each.operations[0]
                yield check
        for tally, gauge in zip(self._gauges, result.gauges, strict=False):
            if judgement := tally.judge(gauge, by_limits=self.judges_gauges):
                check = _check_result(f"gauge({gauge.name})", judgement, None, tally.rule, gauge.source)
                gauge.verdict, check.gauge = judgement.verdict, gauge.name
                yield check

    def _errors(self, blend: Counts) -> CheckResult:
        """Judges the errors, including those of warm-ups, where a 500 is a bug too."""
        cold, rate = self._warm_ups, self.limits.error_rate
        total, examples = cold.requests.total + blend.requests.total, cold.error_examples + blend.error_examples
        judgement = limits.judge_errors(cold.errors + blend.errors, total, rate, examples)
        judgement = upstreams.allow_for_a_late_fake(judgement, self.rounds, examples)
        if judgement.verdict == "fail" and any(own.error_rate > rate for own in (self.limits.per or {}).values()):
            judgement = replace(judgement, message=f"{judgement.message} (the error_rate at the top judges them all)")
        if judgement.verdict == "pass" and (warm := cold.requests.total):
            judgement = replace(judgement, message=f"{judgement.message} ({counted(warm, 'request')} in warm-ups)")
        erring = [round.index for round in self.rounds if round.errors and judgement.verdict == "fail"]
        errors = _check_result(ERRORS, judgement, erring[0] if erring else None, limits.error_rule(rate))
        errors.rounds, errors.failed_rounds, errors.examined = len(self.rounds), erring, total
        return errors

    def _evidence_checks(self, result: VariantResult) -> Iterator[CheckResult]:
        """Judges whether the load tested anything. These checks are reported only where they do not hold."""
        by_name, burst = self._measured.by_name, self.load.together
        if refused := refusals.find_refused(by_name, burst=burst, caps=self.caps):
            judgement = refusals.judge_refused(refused, by_name, tasks=self.load.runs_tasks)
            check = _check_result(REFUSALS, judgement, None, "No operation is turned away where nobody expected it.")
            _mark(result, check, refused)
            yield check
        if unanswered := refusals.find_unanswered(by_name):
            judgement = refusals.judge_unanswered(unanswered)
            check = _check_result(UNANSWERED, judgement, None, "Each name that waits for messages gets one.")
            _mark(result, check, unanswered)
            yield check
        if unrun := self.tasks.judge(self.load):
            yield _check_result(UNRUN, unrun, None, "Every task runs.")
        if burst and self.load.users > 1 and result.requests.ok and not self.overlapped:
            judgement = inconclusive(
                "no two requests were in flight together in any round, so no race could show; let each task send its "
                "first request at once, and move sleeps and set-up to @scenario.prepare"
            )
            yield _check_result(OVERLAP, judgement, None, "A burst's requests overlap.")


def _mark(result: VariantResult, check: CheckResult, names: Collection[str]) -> None:
    """Counts a check against the operations with these names."""
    for operation in result.operations:
        if operation.name in names and check.verdict != "pass":
            operation.verdict = worst([operation.verdict or "pass", check.verdict])
            operation.problems.append(check.name)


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
        at_fault=judgement.at_fault,
        examined=judgement.examined,
        needed=judgement.needed,
    )
