"""Watches a stage with the probe, py-spy, the stores' own views and psutil for as long as a load lasts."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from loadgen.probe.code import Stack
from loadgen.probe.mailbox import Probe, Waits
from loadgen.profiler import spy
from loadgen.profiler.traffic import StepShape, Traffic
from loadgen.profiler.usage import Pids, UsageMeter, metering
from loadgen.results.findings import Usage
from loadgen.stores.activity import Activity
from loadgen.stores.base import RunningStore
from loadgen.stores.plans import QueryPlan

_MAIN = "the service"
_BETWEEN_LOOKS_S = 0.03
_NO_PROBE = (
    "Waits for locks and pools inside the service were not measured: the probe loads only into Python 3.9 or later "
    "that loadgen starts, and not under -I, -E or -S or where PYTHONPATH is replaced."
)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The processes and stores that a profile watches.

    `service` gives all processes of the services and workers. `others` names all but the main service's.
    """

    service: Pids
    scratch: Path
    others: Mapping[str, Pids] = field(default_factory=dict)
    workers: Sequence[str] = ()
    probe: Probe | None = None
    stores: Mapping[str, RunningStore] = field(default_factory=dict)
    database: Pids = list
    generator: Pids = list
    spy_env: spy.Env = None


@dataclass(kw_only=True)
class ProfileEvidence:
    """`names` has the service or worker of each process id, and `at_rest` each worker's stacks before any load."""

    samples: spy.Samples = field(default_factory=spy.Samples)
    waits: list[Waits] = field(default_factory=list)
    awaits: dict[int, dict[Stack, float]] = field(default_factory=dict)
    probed: bool = False
    activities: dict[str, Activity] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)
    plans: dict[StepShape, QueryPlan] = field(default_factory=dict)
    meters: dict[str, UsageMeter] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    workers: Sequence[str] = ()
    at_rest: dict[str, list[Stack]] = field(default_factory=dict)

    def usage(self, load_seconds: float) -> list[Usage]:
        return [meter.usage(load_seconds) for meter in self.meters.values() if meter.pids]

    def stacks(self) -> dict[int, set[Stack]]:
        """Gives every stack that was seen in each process."""
        seen: dict[int, set[Stack]] = defaultdict(set, {pid: set(awaits) for pid, awaits in self.awaits.items()})
        for thread in self.samples.wall + self.samples.cpu + self.samples.gil:
            seen[thread.pid].update(thread.samples)
        for waits in self.waits:
            seen[waits.pid].update([waits.created, waits.waited_at], (charge.doing for charge in waits.charges))
        return seen

    def process_of(self, pids: Iterable[int]) -> str | None:
        names = {self.names.get(pid) for pid in pids}
        return names.pop() if len(names) == 1 else None

    def pids_at(self, file: str | None, line: int | None) -> set[int]:
        """Gives the processes that were seen on a line, or else in its file."""
        frames = {(pid, frame) for pid, stacks in self.stacks().items() for stack in stacks for frame in stack}
        in_file = {(pid, frame.line) for pid, frame in frames if frame.file == file}
        return {pid for pid, seen in in_file if seen == line} or {pid for pid, _ in in_file}

    def by_process(self) -> dict[str, "ProfileEvidence"]:
        return {name: self.of_process(name) for name in dict.fromkeys(map(self._name, self.stacks()))}

    def of_process(self, name: str) -> "ProfileEvidence":
        """Gives what was seen inside one service or worker, and nothing of the stores."""
        return replace(self._only(lambda each: each == name), activities={}, traffic=Traffic(), plans={})

    def without_workers(self) -> "ProfileEvidence":
        return self._only(lambda name: name not in self.workers)

    def _only(self, is_kept: Callable[[str], bool]) -> "ProfileEvidence":
        pids = {pid for pid in self.stacks() if is_kept(self._name(pid))}
        waits, awaits = [each for each in self.waits if each.pid in pids], self.awaits.items()
        own_awaits = {pid: own for pid, own in awaits if pid in pids}
        return replace(self, samples=self.samples.of(pids), waits=waits, awaits=own_awaits)

    def _name(self, pid: int) -> str:
        return self.names.get(pid, _MAIN)

    def activity(self, store: str) -> Activity:
        return self.activities.setdefault(store, Activity(store))

    def notes(self) -> list[str]:
        notes = [self.samples.problem, *(activity.problem for activity in self.activities.values())]
        if not self.probed:
            notes.append(_NO_PROBE)
        elif any("/gevent/" in stack[0].file for thread in self.samples.wall for stack in thread.samples):
            notes.append("The service runs on gevent, where waits for locks are not measured.")
        if self.samples.taken < 0.8 * self.samples.due:
            notes.append(
                f"py-spy took only {self.samples.taken / self.samples.due:.0%} of its samples, so its figures are too "
                "low and a finding may be missing. Profile on a less busy machine."
            )
        return list(filter(None, notes))


@contextlib.asynccontextmanager
async def watching(subject: Subject, evidence: ProfileEvidence, *, is_first: bool = False) -> AsyncIterator[None]:
    """Adds to `evidence` what happens during the block. Enter it just before a round's load starts.

    Before the round that `is_first`, it also looks at the workers.
    """
    pids = list(subject.service())
    evidence.workers = subject.workers

    def main() -> set[int]:
        return set(subject.service()).difference(*(each() for each in subject.others.values()))

    # No service or worker has a name that starts with "the ".
    groups = {name: (UsageMeter("service", name), each) for name, each in {_MAIN: main, **subject.others}.items()}
    groups["the database"] = UsageMeter("database"), subject.database
    groups["the generator"] = UsageMeter("generator"), subject.generator
    meters = {evidence.meters.setdefault(name, meter): each for name, (meter, each) in groups.items()}
    async with contextlib.AsyncExitStack() as sources:
        # The probe comes first, since it is what lets py-spy attach under Yama.
        if subject.probe:
            subject.probe.waits, subject.probe.awaits = evidence.waits, evidence.awaits
            await sources.enter_async_context(subject.probe.recording(pids))
        if is_first:
            for name in subject.workers:
                if stacks := await _at_rest(list(subject.others[name]())):
                    evidence.at_rest[name] = stacks
        await sources.enter_async_context(spy.recording(pids, subject.scratch, subject.spy_env, evidence.samples))
        for name, store in subject.stores.items():
            await sources.enter_async_context(store.sampling(evidence.activity(name)))
        await sources.enter_async_context(metering(meters))
        yield
    evidence.names |= {pid: name for name in (_MAIN, *subject.others) for pid in evidence.meters[name].pids}
    # A child that lived only between two readings is known by its ancestor.
    evidence.names = {each.pid: evidence.names.get(each.root, _MAIN) for each in evidence.samples.wall} | evidence.names
    if subject.probe:
        evidence.waits, evidence.probed = subject.probe.waits, bool(subject.probe.answered)
        evidence.awaits = subject.probe.awaits


async def _at_rest(pids: Sequence[int]) -> list[Stack]:
    """Gives the stacks of these processes, if two looks in a row agree. Otherwise they are starting, or at work."""
    earlier: list[Stack] = []
    for _ in range(4):
        stacks: list[Stack] = []
        for pid in pids:
            with contextlib.suppress(spy.Unavailable):
                stacks += [thread.stack for thread in await spy.dump(pid)]
        if stacks == earlier:
            return stacks
        earlier = stacks
        await asyncio.sleep(_BETWEEN_LOOKS_S)
    return []
