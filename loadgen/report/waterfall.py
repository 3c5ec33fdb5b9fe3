"""Lays out a traced request for any report: its steps with the repeats folded, and where each lies in time."""

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from loadgen.probe.code import Frame
from loadgen.report import store_kinds
from loadgen.report.text import milliseconds
from loadgen.results.steps import StoreStep
from loadgen.results.trace import TracedRequest
from loadgen.wording import counted

COLD = "This is the warm-up's own run, as the one after it was refused or never came. Times include first-use costs."
_LONGEST_CYCLE = 24
_THINNEST = 0.006
_COLUMNS = re.compile(r"(?<=^SELECT )[^,()]+,(?:(?!SELECT | FROM ).){12,}(?= FROM )")
_BOUND = re.compile(r"(BEGIN|START|COMMIT|END|ROLLBACK(?! TO)|MULTI|EXEC|DISCARD)\b", re.IGNORECASE)
_PLAIN_NAME = re.compile(r'"([a-z_][a-z0-9_]*)"')

Span = tuple[float, float]


@dataclass(frozen=True)
class StepRow:
    """A row holds steps of one shape from one line. The rows of a repeated cycle have a `bracket` at their side."""

    steps: Sequence[StoreStep]
    bracket: str = ""

    @property
    def first(self) -> StoreStep:
        return self.steps[0]

    @property
    def times(self) -> str:
        return f"{len(self.steps):,}\N{MULTIPLICATION SIGN}" if len(self.steps) > 1 else ""

    @property
    def brief(self) -> str:
        """The text leaves out an ORM's columns and quotes, which would push the table and the filter out of sight."""
        text = self.first.text
        if store_kinds.speaks_sql(self.first.store):
            short = _COLUMNS.sub("...", _PLAIN_NAME.sub(r"\1", text), count=1).rstrip("; ")
            return short or "(an empty statement, as in a pool's ping)"
        return text if all(step.text == text for step in self.steps) else f"{text} and the like"

    @property
    def is_inside(self) -> bool:
        """Says whether the row lies between the two ends of a transaction."""
        return self.first.transaction is not None and not _BOUND.match(self.first.text)

    @property
    def rows(self) -> str:
        counts = [step.rows for step in self.steps if step.rows is not None]
        return f"{sum(counts):,}" if counts else ""

    @property
    def duration(self) -> str:
        durations = [step.duration_s for step in self.steps if step.duration_s is not None]
        return milliseconds(sum(durations)) if durations else "no answer"

    @property
    def place(self) -> str:
        return Frame(self.first.file, self.first.line or 0, "").place if self.first.file else ""


@dataclass(frozen=True)
class RowGroup:
    """A group holds the rows under one heading. Bars are drawn over `span`, in seconds since the request left."""

    heading: str
    rows: list[StepRow]
    span: Span | None

    def bars(self, row: StepRow) -> list[Span]:
        """Returns where the row's bars start and end, as shares of the span. A step with no answer runs to the end."""
        if self.span is None:
            return []
        start, end = self.span
        shares = ([(at - start) / (end - start or 1) for at in _span(step, end)] for step in row.steps)
        bars: list[Span] = []
        for left, right in sorted((min(left, 1 - _THINNEST), min(right, 1.0)) for left, right in shares):
            if bars and left <= bars[-1][1]:  # Bars that touch are joined, so a page draws no more than fit.
                bars[-1] = bars[-1][0], max(bars[-1][1], right, left + _THINNEST / 2)
            else:
                bars.append((left, max(right, left + _THINNEST)))
        return bars


def parts(request: TracedRequest) -> list[RowGroup]:
    found = [RowGroup("", fold(request.steps), (0.0, request.latency_s))]
    if request.later:
        start, end = request.later[0].started_s or 0.0, max(_span(step, 0.0)[1] for step in request.later)
        heading = f"After the answer or in the background, {milliseconds(start)} to {milliseconds(end)} from the start"
        found.append(RowGroup(heading, fold(request.later), (start, end)))
    found.append(RowGroup("Only in the warm-up, as when a cache is empty", fold(request.warm_up_only), None))
    return [part for part in found if part.rows]


def answer(request: TracedRequest) -> str:
    return f"{request.status or request.error or 'no answer'} in {milliseconds(request.latency_s)}"


def totals(request: TracedRequest) -> str:
    """Sums up the steps. Those that overlap count once, so a store's time never exceeds the request's."""
    pieces = []
    for store, noun in store_kinds.step_nouns([request]).items():
        if steps := [step for step in request.steps if step.store == store]:
            transactions = len({step.transaction for step in steps} - {None})
            within = f", {counted(transactions, 'transaction')}" if transactions else ""
            pieces.append(f"{counted(len(steps), noun)} ({milliseconds(_covered_s(steps, request.latency_s))}{within})")
    if not pieces:
        return "no step seen"
    rest_s = request.latency_s - _covered_s(request.steps, request.latency_s)
    return f"{', '.join(pieces)}; {milliseconds(rest_s)} outside the stores"


def fold(steps: Sequence[StoreStep]) -> list[StepRow]:
    """Folds repeats into rows. Runs of one step go first, so a loop folds even if an inner loop varies in length."""
    runs = [list(run) for _, run in itertools.groupby(_transactions_together(steps), _likeness)]
    keys = [_likeness(run[0]) for run in runs]
    rows: list[StepRow] = []
    start = 0
    while start < len(runs):
        period, length = _cycle(keys, start)
        brackets = ["┌", *"│" * (period - 2), "└"] if period > 1 else [""]
        for offset, bracket in enumerate(brackets):
            rows.append(
                StepRow([step for run in runs[start + offset : start + length : period] for step in run], bracket)
            )
        start += length
    return rows


def _transactions_together(steps: Sequence[StoreStep]) -> list[StoreStep]:
    """What another connection sent to the same store during a transaction goes after it, and not into its loops."""
    ends = {step.transaction: position for position, step in enumerate(steps)}
    open_in: dict[str, tuple[int, int]] = {}
    places = []
    for position, step in enumerate(steps):
        transaction, end = open_in.get(step.store, (None, -1))
        if position > end and step.transaction is not None:
            transaction, end = open_in[step.store] = step.transaction, ends[step.transaction]
        if position > end or step.transaction == transaction:
            places.append((position, 0))
        else:
            places.append((end, ends[step.transaction] if step.transaction else position))
    return [steps[position] for position in sorted(range(len(steps)), key=places.__getitem__)]


def _cycle(keys: Sequence[Hashable], start: int) -> tuple[int, int]:
    """Returns the period and the length of the longest stretch of whole repeats from `start`."""
    best = (1, 1)
    for period in range(2, _LONGEST_CYCLE + 1):
        end = start + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        if (repeats := (end - start) // period) > 1 and repeats * period > best[1]:
            best = (period, repeats * period)
    return best


def _likeness(step: StoreStep) -> Hashable:
    return step.store, step.shape or step.text, step.process, step.file, step.line, step.error, step.transaction is None


def _span(step: StoreStep, unanswered_s: float) -> Span:
    start = step.started_s or 0.0
    return start, max(start, unanswered_s) if step.duration_s is None else start + step.duration_s


def _covered_s(steps: Iterable[StoreStep], latency_s: float) -> float:
    covered = reached = 0.0
    for start, end in sorted(_span(step, latency_s) for step in steps):
        covered += max(0.0, min(end, latency_s) - max(start, reached))
        reached = max(reached, end)
    return covered
