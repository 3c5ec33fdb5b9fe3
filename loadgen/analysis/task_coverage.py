"""Finds the tasks that never ran, sent nothing or never got to their end, of which a run can say too little."""

from collections.abc import Iterable

from loadgen.drive.messages import TaskProgress
from loadgen.results.judgement import Judgement, inconclusive, too_few
from loadgen.scenario.loads import Load

_MOST_NAMED = 10


class TaskCoverage:
    """Tasks are told apart by their place in the scenario or the locustfile, since two may share a name."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._furthest: dict[int, TaskProgress] = {}

    def add(self, tasks: Iterable[tuple[str, TaskProgress]]) -> None:
        """Takes each task's name, and how far it got in one load process in one measured round."""
        for place, (name, progress) in enumerate(tasks):
            self._names[place] = name
            self._furthest[place] = max(progress, self._furthest.get(place, progress))

    def judge(self, load: Load) -> Judgement | None:
        said = []
        if silent := self._that_got_to(TaskProgress.SILENT):
            remedy = "see why it returns early, or move mere think time into a task that sends"
            said.append(f"{silent} ran, but never sent anything; {remedy}")
        if cut_off := self._that_got_to(TaskProgress.CUT_OFF):
            remedy = "shorten that sleep, or end the shape with a step at level 0 that is as long as a task"
            said.append(f"{cut_off} never got past a sleep before the load ended; {remedy}")
        if said:
            return inconclusive(". ".join(said))
        if not (unrun := self._that_got_to(TaskProgress.UNRUN)):
            return None
        remedy = "use more users or rounds" if load.together else "raise the load or its duration"
        if not load.runs_tasks:
            remedy += ", or leave out what is not meant to run with exclude_tags= or the user classes in args="
        ran = sum(map(bool, self._furthest.values()))
        return too_few(f"{unrun} never ran; {remedy}", examined=ran, needed=len(self._names))

    def _that_got_to(self, progress: TaskProgress) -> str:
        names = [name[:200] for place, name in self._names.items() if self._furthest[place] == progress]
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more
