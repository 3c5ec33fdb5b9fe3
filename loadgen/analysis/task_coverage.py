"""Finds the tasks that no user ran, of which a run can say nothing."""

from collections.abc import Iterable

from loadgen.results.judgement import Judgement, too_few
from loadgen.scenario.loads import Load

_MOST_NAMED = 10


class TaskCoverage:
    """Tasks are told apart by their place in the scenario or the locustfile, since two may share a name."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._ran: set[int] = set()

    def add(self, tasks: Iterable[tuple[str, bool]]) -> None:
        """Takes each task's name, and whether one load process ran it in one measured round."""
        for place, (name, ran) in enumerate(tasks):
            self._names[place] = name
            if ran:
                self._ran.add(place)

    def judge(self, load: Load) -> Judgement | None:
        if not (unrun := [name[:200] for place, name in self._names.items() if place not in self._ran]):
            return None
        more = f" and {len(unrun) - _MOST_NAMED:,} more" if len(unrun) > _MOST_NAMED else ""
        remedy = "use more users or rounds" if load.together else "raise the load or its duration"
        if not load.runs_tasks:
            remedy += ", or leave out what is not meant to run with exclude_tags= or the user classes in args="
        message = f"{', '.join(unrun[:_MOST_NAMED])}{more} never ran; {remedy}"
        return too_few(message, examined=len(self._ran), needed=len(self._names))
