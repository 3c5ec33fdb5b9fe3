"""Watches a stage with the probe, py-spy, the stores' own views and psutil for as long as a load lasts."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loadgen.probe.code import Stack
from loadgen.probe.mailbox import Probe, Waits
from loadgen.profiler import spy
from loadgen.profiler.traffic import StepShape, Traffic
from loadgen.profiler.usage import Pids, UsageMeter, metering
from loadgen.stores.activity import Activity
from loadgen.stores.base import RunningStore
from loadgen.stores.plans import QueryPlan

_NO_PROBE = (
    "Waits for locks and pools inside the service were not measured: the probe loads only into Python 3.9 or later "
    "that loadgen starts, and not under -I, -E or -S or where PYTHONPATH is replaced."
)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The processes and stores that a profile watches."""

    service: Pids
    scratch: Path
    probe: Probe | None = None
    stores: Mapping[str, RunningStore] = field(default_factory=dict)
    database: Pids = list
    generator: Pids = list
    spy_env: spy.Env = None


@dataclass(kw_only=True)
class ProfileEvidence:
    samples: spy.Samples = field(default_factory=spy.Samples)
    waits: list[Waits] = field(default_factory=list)
    awaits: dict[Stack, float] = field(default_factory=dict)
    probed: bool = False
    activities: dict[str, Activity] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)
    plans: dict[StepShape, QueryPlan] = field(default_factory=dict)
    meters: list[UsageMeter] = field(
        default_factory=lambda: [UsageMeter("service"), UsageMeter("database"), UsageMeter("generator")]
    )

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
async def watching(subject: Subject, evidence: ProfileEvidence) -> AsyncIterator[None]:
    """Adds to `evidence` what happens during the block. Enter it just before a round's load starts."""
    pids = list(subject.service())
    service, database, generator = evidence.meters
    async with contextlib.AsyncExitStack() as sources:
        # The probe comes first, since it is what lets py-spy attach under Yama.
        if subject.probe:
            subject.probe.waits, subject.probe.awaits = evidence.waits, evidence.awaits
            await sources.enter_async_context(subject.probe.recording(pids))
        await sources.enter_async_context(spy.recording(pids, subject.scratch, subject.spy_env, evidence.samples))
        for name, store in subject.stores.items():
            await sources.enter_async_context(store.sampling(evidence.activity(name)))
        groups = {service: subject.service, database: subject.database, generator: subject.generator}
        await sources.enter_async_context(metering(groups))
        yield
    if subject.probe:
        evidence.waits, evidence.probed = subject.probe.waits, bool(subject.probe.answered)
        evidence.awaits = subject.probe.awaits
