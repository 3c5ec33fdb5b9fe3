"""Makes sure of what looks like a race: it must come again in replays, and never in as many controls."""

from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import Unexplorable
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.story import RaceEvidence

# A hold decides the order of the steps, so it nearly always replays. A collision leaves that order to chance.
_SURE_AFTER, _MOST_HOLDS, _MOST_COLLISIONS, _MOST_COLD_STARTS = 3, 6, 16, 6


async def confirm(search: PairSearch, suspect: RaceEvidence) -> RaceEvidence | None:
    """Gives the race as it replays, or None if the controls explain it. What was seen only once is Unexplorable."""
    schedule, controls = suspect.schedule, search.controls
    if suspect.raced.hung:
        patient = suspect if schedule.together else await search.attempt(schedule, patient=True)
        if patient is None or patient.raced.hung:
            return patient
        suspect = patient
    runs = [suspect.raced]
    if controls.is_outdated(suspect.raced) or (
        suspect.anomaly.resources and await controls.raise_id_counters(suspect.raced)
    ):
        runs = [await search.interleave(schedule)]
    found = await _replay(search, suspect, runs)
    if len(found) == 1 and suspect.raced.was_cold and not controls.restart:
        await controls.begin_cold()
        found = await _replay(search, suspect, runs := [suspect.raced])
        await controls.begin_warm()
    if not found:
        return None
    raced, anomaly = found[-1]
    is_certain = len(found) > 1 or (schedule.together and anomaly.group in ("error", "deadlock") and not raced.died)
    if anomaly.is_race and not is_certain:
        raise Unexplorable(
            f"one run ended as no serial order does ({_what(anomaly)}), but none of {len(runs) - 1} replays did. "
            "Something other than the order of steps decides it; try a burst"
        )
    return search.evidence(schedule, raced, anomaly, seen=(len(found), len(runs)))


async def _replay(search: PairSearch, suspect: RaceEvidence, runs: list[Outcome]) -> list[tuple[Outcome, Anomaly]]:
    """Adds to `runs`, and gives those that no control explains. A replay that only warns does not confirm a race."""
    schedule, controls = suspect.schedule, search.controls
    most = _MOST_HOLDS if not schedule.together else _MOST_COLD_STARTS if controls.restart else _MOST_COLLISIONS
    while True:
        judged = [(run, await controls.judge(schedule, run, thorough=True)) for run in runs]
        found = [(run, anomaly) for run, anomaly in judged if anomaly]
        found = [each for each in found if each[1].is_race] or found
        if not found or len(runs) >= most or len(found) >= (_SURE_AFTER if found[0][1].is_race else 1):
            return found
        runs.append(await search.interleave(schedule))
        if found[-1][1].closest:
            await controls.repeat_closest(found[-1][1], found[-1][0])


def _what(anomaly: Anomaly) -> str:
    names = [*(each.message for each in anomaly.failures), *sorted(each.name for each in anomaly.resources)]
    return ", ".join(names) or anomaly.answers.what
