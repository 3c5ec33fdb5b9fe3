"""Judges whether the candidate still does the baseline's work. Refusing a request is a cheap way to be fast."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

import msgspec

from loadgen.history.operation import Operation

# Fewer ok answers than this can go missing by chance.
_FEWEST_MISSED = 10
# A rise in the share that is not ok is clear at this many standard errors, which leaves room for many operations.
_CLEAR = 3.3
_LEAST_RISE = 0.01
_LEAST_RELATIVE_RISE = 0.1
_SOLD_OUT_SHARE = 0.1
_SAME_COUNT = 0.05
# Names that differ by an id each have too few requests to show a rise, so they are also judged as one.
RARE = "(rare operations)"
_RARE_BELOW = 100
_FEWEST_RARE_NAMES = 5


class _Count(msgspec.Struct):
    sent_by_round: Counter[int] = msgspec.field(default_factory=Counter)
    ok_by_round: Counter[int] = msgspec.field(default_factory=Counter)
    others: Counter[str] = msgspec.field(default_factory=Counter)

    @property
    def sent(self) -> int:
        return self.sent_by_round.total()

    @property
    def ok(self) -> int:
        return self.ok_by_round.total()

    @property
    def shares_not_ok(self) -> list[float]:
        return [1 - self.ok_by_round[round] / sent for round, sent in self.sent_by_round.items()]

    @property
    def share_not_ok(self) -> float:
        return 1 - self.ok / self.sent


class SideAnswers:
    """How one side answered each operation name, over its measured rounds."""

    def __init__(self) -> None:
        self.by_name: defaultdict[str, _Count] = defaultdict(_Count)
        self.rounds, self.duration_s = 0, 0.0

    def add_round(self, history: Iterable[Operation], duration_s: float) -> None:
        for operation in history:
            if operation.abandoned or operation.incidental or operation.phase != "task":
                continue
            count = self.by_name[operation.name]
            count.sent_by_round[self.rounds] += 1
            if operation.outcome == "ok":
                count.ok_by_round[self.rounds] += 1
            else:
                count.others[str(operation.status or operation.error or "no answer")] += 1
        self.rounds += 1
        self.duration_s += duration_s

    def as_one(self, names: Collection[str]) -> _Count:
        whole = _Count()
        for count in (count for name, count in self.by_name.items() if name in names):
            whole.sent_by_round.update(count.sent_by_round)
            whole.ok_by_round.update(count.ok_by_round)
            whole.others.update(count.others)
        return whole


def lost_operations(
    baseline: SideAnswers, candidate: SideAnswers, *, baseline_is_wrong: bool = False
) -> dict[str, str]:
    """Returns a clause for each operation that the candidate no longer does, the busiest first.

    A baseline that is wrong may owe its ok answers to the bug, as by overselling.
    """
    lost = {}
    for name, before, after in _counterparts(baseline, candidate):
        dependable = len(before.ok_by_round) == baseline.rounds
        if not after.sent:
            if dependable and before.ok >= _FEWEST_MISSED and not baseline_is_wrong:
                lost[name] = f"was never sent {name}, which was ok {before.ok:,} times in the baseline"
            continue
        never = not after.ok and (dependable or before.ok / before.sent * after.sent >= _FEWEST_MISSED)
        excused = baseline_is_wrong or _sold_out_sooner(before, after, baseline.rounds / candidate.rounds)
        if never or (not excused and _clearly_more_refused(before, after)):
            lost[name] = (
                f"answered {name} ok {after.ok:,} of {after.sent:,} times, otherwise mostly with "
                f"{after.others.most_common(1)[0][0]}, against {before.ok:,} of {before.sent:,} in the baseline"
            )
    return lost


def _counterparts(baseline: SideAnswers, candidate: SideAnswers) -> Iterator[tuple[str, _Count, _Count]]:
    """Yields both sides' counts for each operation: the busiest first, and then the rare ones as one."""
    for name, before in sorted(baseline.by_name.items(), key=lambda item: -item[1].ok):
        yield name, before, candidate.by_name.get(name, _Count())
    common = {name for name, count in baseline.by_name.items() if count.sent >= _RARE_BELOW}
    if len(baseline.by_name) - len(common) >= _FEWEST_RARE_NAMES:
        rare = (baseline.by_name.keys() | candidate.by_name.keys()) - common
        yield RARE, baseline.as_one(rare), candidate.as_one(rare)


def _sold_out_sooner(before: _Count, after: _Count, scale: float) -> bool:
    """Says whether both sides ran out of the same stock, and the faster was only asked more often afterwards.

    The candidate must refuse with the same answers as the baseline.
    """
    new_answers = sum(count for answer, count in after.others.items() if answer not in before.others)
    return (
        before.share_not_ok >= _SOLD_OUT_SHARE
        and abs(after.ok * scale - before.ok) <= _SAME_COUNT * before.ok
        and new_answers <= _LEAST_RISE * after.sent
    )


def _clearly_more_refused(before: _Count, after: _Count) -> bool:
    """Says whether the candidate's share of refusals rose by more than chance.

    Conflicts come in runs, so the baseline's spread from round to round counts as well as the number of requests.

    The candidate's spread does not: refusing in only some of its rounds must not be its excuse.
    """
    share, shares = before.share_not_ok, before.shares_not_ok
    pooled = 1 - (before.ok + after.ok) / (before.sent + after.sent)
    variance = pooled * (1 - pooled) * (1 / before.sent + 1 / after.sent)
    if len(shares) > 1:
        variance = max(variance, statistics.variance(shares) * (1 / len(shares) + 1 / len(after.shares_not_ok)))
    least = _LEAST_RISE + _LEAST_RELATIVE_RISE * min(share, 1 - share)
    return after.share_not_ok - share > max(least, _CLEAR * math.sqrt(variance))
