"""Whether the candidate still does the work that the baseline does. Refusing a request is a cheap way to be fast."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from loadgen.history.operation import Operation

# Fewer ok answers than this can go missing by chance.
_FEWEST_MISSED = 10
_FAR_LESS = 0.5
_SAME_RATE = 0.9


class _Count(msgspec.Struct):
    sent: int = 0
    ok: int = 0
    allowed: int = 0
    rounds_with_ok: int = 0
    others: Counter[str] = msgspec.field(default_factory=Counter)


class Answers:
    """How one side answered each operation name, over its measured rounds."""

    def __init__(self) -> None:
        self.by_name: defaultdict[str, _Count] = defaultdict(_Count)
        self.rounds, self.duration_s = 0, 0.0

    def add_round(self, history: Iterable[Operation], duration_s: float) -> None:
        succeeded = set()
        for operation in history:
            if operation.abandoned or operation.incidental or operation.phase != "task":
                continue
            count = self.by_name[operation.name]
            count.sent += 1
            if operation.outcome == "ok":
                count.ok += 1
                succeeded.add(operation.name)
            else:
                count.allowed += operation.allowed
                count.others[str(operation.status or operation.error or "no answer")] += 1
        for name in succeeded:
            self.by_name[name].rounds_with_ok += 1
        self.rounds += 1
        self.duration_s += duration_s


def lost_work(baseline: Answers, candidate: Answers, *, baseline_is_wrong: bool = False) -> str | None:
    """A clause about the candidate. A baseline that is wrong may owe its ok answers to the bug, as by overselling."""
    for name, before in sorted(baseline.by_name.items(), key=lambda item: -item[1].ok):
        after = candidate.by_name.get(name, _Count())
        dependable = before.rounds_with_ok == baseline.rounds
        if not after.sent:
            if dependable and before.ok >= _FEWEST_MISSED and not baseline_is_wrong:
                return f"was never sent {name}, which was ok {before.ok:,} times in the baseline"
            continue
        due = before.ok / before.sent * after.sent
        never = not after.ok and (dependable or due >= _FEWEST_MISSED)
        # A faster service sells out sooner: a smaller share is ok, but no fewer a second.
        fewer = after.ok * baseline.duration_s < _SAME_RATE * before.ok * candidate.duration_s
        rarely = due >= _FEWEST_MISSED and after.ok + after.allowed < _FAR_LESS * due and fewer
        if never or (rarely and not baseline_is_wrong):
            return (
                f"answered {name} ok {after.ok:,} of {after.sent:,} times, otherwise mostly with "
                f"{after.others.most_common(1)[0][0]}, against {before.ok:,} of {before.sent:,} in the baseline"
            )
    return None
