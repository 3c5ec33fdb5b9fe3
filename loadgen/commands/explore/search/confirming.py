"""Makes sure of what looks like a race: it must come again in replays, and never in as many controls."""

from loadgen.commands.explore.oracle.answers import Verdict
from loadgen.commands.explore.oracle.blind_spots import is_generated_id
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import Unexplorable
from loadgen.commands.explore.schedules import Schedule
from loadgen.commands.explore.search.controls import Controls
from loadgen.commands.explore.search.memory_signs import telling_holes
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.story import RaceEvidence
from loadgen.stores.access import common, total
from loadgen.stores.kinds import is_memory

# A hold decides the order of the steps, so it nearly always replays. A collision leaves that order to chance.
_SURE_AFTER, _MOST_HOLDS, _MOST_COLLISIONS, _MOST_COLD_STARTS = 4, 10, 16, 6
# What shows in one run of n could be chance, until it has stayed away from this many times n controls.
_CONTROLS_FOR_EACH, _MOST_CONTROLS = 24, 60
_MANY_STEPS = 2000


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
        runs = [suspect.raced]
        try:
            return await _conclude(search, schedule, await _replay(search, suspect, runs), len(runs))
        finally:
            await controls.begin_warm()
    return await _conclude(search, schedule, found, len(runs))


async def _conclude(
    search: PairSearch, schedule: Schedule, found: list[tuple[Outcome, Anomaly]], tries: int
) -> RaceEvidence | None:
    if not found:
        return None
    raced, anomaly = found[-1]
    is_certain = len(found) > 1 or (schedule.together and anomaly.group in ("error", "deadlock") and not raced.died)
    if anomaly.resources and await _was_cut_short(search, schedule, anomaly):
        raise Unexplorable(
            f"{_what(anomaly)} is still written after the answers, later than a run waits. Set settle= to the seconds "
            "that such work takes"
        )
    if anomaly.is_race and not is_certain and _is_a_side_effect(anomaly, search.controls):
        what = f"rows were added to {_what(anomaly)}, once in {tries} runs and never serially"
        anomaly = Anomaly(answers=Verdict(what), closest=anomaly.closest)
    if anomaly.is_race and not is_certain:
        raise Unexplorable(
            f"one run ended as no serial order does ({_what(anomaly)}), but none of {tries - 1} replays did. "
            "Something other than the order of steps decides it; try a burst"
        )
    return search.evidence(schedule, raced, anomaly, seen=(len(found), tries))


async def _replay(search: PairSearch, suspect: RaceEvidence, runs: list[Outcome]) -> list[tuple[Outcome, Anomaly]]:
    """Adds to `runs`, and gives those that no control explains. A replay that only warns does not confirm a race."""
    schedule, controls = suspect.schedule, search.controls
    most = _MOST_COLD_STARTS if controls.restart else _MOST_COLLISIONS if schedule.together else _MOST_HOLDS
    found, repeats = [(run, suspect.anomaly) for run in runs], 0
    while True:
        judged = [(run, await controls.judge(schedule, run, thorough=True)) for run, _ in found]
        found = [(run, anomaly) for run, anomaly in judged if anomaly]
        races = [each for each in found if each[1].is_race]
        if not (races := races or (found if any(may_be_chance(anomaly) for _, anomaly in found) else [])):
            return found
        # A crowd runs warmer than its controls, so a value such as a duration may differ in all its runs by itself.
        may_be_noise = schedule.crowd and not (races[-1][1].failures or races[-1][1].too_many_ok)
        if len(races) < _SURE_AFTER and len(runs) < most:
            runs.append(await search.interleave(schedule))
            found.append((runs[-1], suspect.anomaly))
            if len(runs) == 2 and (plain := await _twice_explained(search, schedule, runs)):
                return plain
        elif (len(races) == len(runs) and not may_be_noise) or repeats >= min(
            _CONTROLS_FOR_EACH * len(runs) / len(races), _MOST_CONTROLS if not controls.restart else most
        ):
            return races
        await controls.repeat_closest(schedule, *races[-1])
        repeats += 1


def may_be_chance(warning: Anomaly) -> bool:
    """Whether the odd answer has a part that varies, as in a shuffled list. The rest may have been equal by chance."""
    holes = (each for each, _ in telling_holes(warning.closest.expected)) if warning.closest else ()
    own = (each for each in holes if each.fact.request and each.fact.resource.name == warning.answers.name)
    return any(each.path[:1] == ("body",) and not is_generated_id(each) for each in own)


async def _twice_explained(
    search: PairSearch, schedule: Schedule, runs: list[Outcome]
) -> list[tuple[Outcome, Anomaly]]:
    """Two long runs are enough if their steps show the cause: all that is wrong was written after a stale read."""
    found = []
    for run in runs:
        anomaly = len(run.steps) >= _MANY_STEPS and not run.collided and await search.controls.judge(schedule, run)
        if not (anomaly and anomaly.is_race and anomaly.resources):
            return []
        lost = (common(read.access.reads, write.access.writes) for read, write in stale_reads(run, search.catalogue))
        if not anomaly.resources <= frozenset().union(*lost):
            return []
        found.append((run, anomaly))
    return found


async def _was_cut_short(search: PairSearch, schedule: Schedule, anomaly: Anomaly) -> bool:
    """Whether what differs is written after the answers, and more of it is if one waits, as with batched writes."""
    runs = search.controls.whole
    if all(is_memory(each.store) for each in anomaly.resources):
        return False
    own = [total(step.access for step in run.steps if not step.later or step.seen.by_worker).writes for run in runs]
    if 2 * sum(bool(common(anomaly.resources, each)) for each in own) >= len(runs):
        return False
    await search.interleave(schedule)
    return bool(common(anomaly.resources, await search.written_afterwards()))


def _is_a_side_effect(anomaly: Anomaly, controls: Controls) -> bool:
    """Whether all that differs is rows that were added where no serial order looks, as by one request in a hundred."""
    touched = total(step.access for run in controls.whole for step in run.steps).touched
    differing = [*anomaly.closest.extra, *anomaly.closest.missing] if anomaly.closest else []
    is_added = all(fact.verb == "added" and fact.change and fact.change.form == "row" for fact in differing)
    return bool(differing) and is_added and not (anomaly.failures or common(anomaly.resources, touched))


def _what(anomaly: Anomaly) -> str:
    names = [*(each.message for each in anomaly.failures), *sorted(each.name for each in anomaly.resources)]
    return ", ".join(names) or anomaly.answers.what
