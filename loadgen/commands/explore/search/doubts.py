"""Gathers what a pair's overlaps leave in doubt, though they showed no race."""

from collections.abc import Iterator, Mapping

from loadgen.commands.explore.oracle.last_writer import announced, turned_rows
from loadgen.commands.explore.oracle.losses import doubtful_entries, with_cursors
from loadgen.commands.explore.oracle.made_up import untested_values
from loadgen.commands.explore.oracle.picks import untested_picks
from loadgen.commands.explore.oracle.times import may_compare, turned_times
from loadgen.commands.explore.oracle.writers import Bond, Mix, mixes, unjudged_mixes
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import Actor, ActorPair, Schedule
from loadgen.commands.explore.search.controls import Controls
from loadgen.commands.explore.search.dependence import Flow, stale_flows
from loadgen.stores.access import Resources, common

_PICKS = (
    "it picks at random among what it has read, and writes to {names} after another request has changed that. Two "
    "requests seldom pick the same, which is when they could race. Leave only one to pick, such as one free seat"
)
_MAKES_UP = (
    "it looks in {names} for a short value that is new in each run, finds it free, and takes it though another request "
    "has written there since. Two requests seldom make up the same value, but both would then take it. Add a unique "
    "constraint or use SET NX, and try again if that refuses"
)


class Doubts:
    """`flows` are the writes that followed a stale read.

    `turned` has for each schedule the resources whose readers must be run afterwards: it left two times or the rows
    of a history in another order than serially, two fresh values from two requests, or a cache without an entry that
    may have been the only copy.
    """

    def __init__(self, pair: ActorPair, controls: Controls, player: Player) -> None:
        self._pair, self._controls, self._player = pair, controls, player
        self._catalogue = player.parts.stores.catalogue
        self.flows: set[Flow] = set()
        self.turned: dict[Schedule, set[Resources]] = {}
        self._held: dict[Actor, list[Outcome]] = {pair.a: [], pair.b: []}
        """The overlaps in which each actor was held."""
        self._mixes: list[Mix] = []
        self._to_send_again: dict[Actor, list[Schedule]] = {}

    def note_overlap(self, schedule: Schedule, raced: Outcome) -> None:
        self.flows |= stale_flows(raced, self._player)
        self._held[schedule.pair.a].append(raced)

    def note_for_readers(self, schedule: Schedule, raced: Outcome) -> None:
        """Notes what only a later reader could show."""
        orders = self._controls.expectations
        unknown = [each for each in mixes(raced, orders, self._catalogue) if each.bond is Bond.UNKNOWN]
        self._mixes += unknown
        in_doubt = turned_rows(raced, orders) | announced(raced, orders) | doubtful_entries(raced, orders)
        in_doubt = in_doubt.union(*(each.resources for each in unknown))
        self.turned[schedule] = turned_times(raced, orders) | {frozenset({each}) for each in in_doubt}
        for actor in with_cursors(raced, orders, self._catalogue):
            self._to_send_again.setdefault(actor, []).append(schedule)

    def sequels(self, alone: Mapping[Actor, list[Outcome]]) -> Iterator[tuple[list[Actor], list[Schedule]]]:
        """Yields an actor of each task that reads what is in doubt, with the schedules that left it so.

        Those that change nothing come together. Each other one comes by itself, since it may set the times anew.
        """
        yield from (([actor], schedules) for actor, schedules in self._to_send_again.items())
        tasks, readers, for_readers = set[str](), list[Actor](), dict[Schedule, None]()
        writes = [step for run in self._controls.whole for step in run.steps if step.access.writes]
        for actor, runs in sorted(alone.items(), key=lambda each: each[0] not in self._pair):
            reads = may_compare(runs[-1].steps)
            schedules = [
                each for each, turned in self.turned.items() if any(common(two, reads) >= two for two in turned)
            ]
            if schedules and actor.task not in tasks and any(self._catalogue.meeting(runs[-1].steps, writes)):
                tasks.add(actor.task)
                habits = self._player.parts.habits[actor.task]
                if habits.writes or habits.writes_memory or habits.needs_restart:
                    yield [actor], schedules
                else:
                    readers.append(actor)
                    for_readers |= dict.fromkeys(schedules)
        if readers:
            yield readers, list(for_readers)

    def unjudged(self, alone: Mapping[Actor, list[Outcome]]) -> dict[str, str]:
        """Gives the reason, by a name for it, for each value that was left to chance, or that may not fit another."""
        reasons = unjudged_mixes(self._mixes)
        for actor, raced in () if self._pair.after else self._held.items():
            own = alone.get(actor._replace(twin=False), [])
            for verb, why, found in (
                ("picks", _PICKS, untested_picks(actor, raced, own, self._catalogue)),
                ("makes up", _MAKES_UP, untested_values(actor, raced, [*own, *self._controls.whole], self._catalogue)),
            ):
                if names := sorted(each.name for each in found if not self._player.observer.is_ignored(each.name)):
                    reasons[f"what {actor.task} {verb}"] = why.format(names=", ".join(names))
        return reasons
