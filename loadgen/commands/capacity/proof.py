"""Takes the step at the rate that was found again, for long enough to show that it keeps its limits.

At a low rate, a step that shows a p99 takes minutes. So the search lets a step hold if it lacks only samples.
"""

from collections.abc import Mapping

from loadgen.analysis.sample_size import shortfall
from loadgen.commands.capacity.rate_search import PlannedTrial, RateSearch, TrialOutcome
from loadgen.commands.capacity.step_verdict import judge_checks
from loadgen.commands.capacity.trials import Trial

# This is enough for a p99 at one request a second.
_LONGEST_S = 400.0
_MOST_RETAKES = 2
# Tasks are drawn by chance, so an operation may get fewer than its share.
_MARGIN = 1.2


class Proof:
    def __init__(self, search: RateSearch, tried: Mapping[int | None, Trial]) -> None:
        self._search, self._tried = search, tried
        self._retaken: list[int] = []

    def next_attempt(self) -> PlannedTrial | None:
        """Plans a further step once the search has ended. Returns None if it is not needed, or would take too long."""
        search, level = self._search, self._search.low
        if not (held := self._tried.get(level)) or not (factor := shortfall(held.card.result())):
            return None
        step = held.step
        if self._retaken.count(level) == _MOST_RETAKES:  # This rate is too near a limit to tell, so go below it.
            step.verdict, step.cause, step.reason, *_ = judge_checks(held.card.result())
            search.record(TrialOutcome(level, step.duration_s, step.verdict, final=True))
            return search.next_attempt() or self.next_attempt()
        seconds = round(step.duration_s * max(2, _MARGIN * factor), 1)
        self._retaken.append(level)
        return PlannedTrial(level, seconds) if seconds <= max(_LONGEST_S, 2 * search.long_s) else None
