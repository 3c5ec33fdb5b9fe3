"""Carries out a round's faults, and records what they did."""

import asyncio
import random
import signal
from collections.abc import Awaitable, Callable, Sequence

from loadgen.errors import StageError
from loadgen.history.operation import ErrorKind, FaultRecord
from loadgen.scenario.faults import Fault, HangUp, Kill, UpstreamFault
from loadgen.scenario.loads import Load
from loadgen.stage.stage import Stage
from loadgen.stores.base import Struck
from loadgen.stores.kinds import KINDS

Progress = Callable[[int], Awaitable[None]]
"""Returns once that many of the round's operations have finished."""


class RoundFaults:
    """`struck` are the faults that found something to strike, and `broken` says what did not come back after a kill."""

    def __init__(self, stage: Stage, faults: Sequence[Fault], load: Load, round: int, seed: int) -> None:
        self._stage, self._faults, self._load, self._round, self._seed = stage, faults, load, round, seed
        self._now = stage.workspace.now
        self._drained = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self.struck: list[tuple[Fault, FaultRecord]] = []
        self.broken: list[str] = []

    @property
    def records(self) -> list[FaultRecord]:
        return [record for _, record in self.struck]

    def start(self, progress: Progress) -> None:
        """Call this as the load is let go."""
        for index, fault in enumerate(self._faults):
            chance = random.Random(f"{self._seed}:{self._round}:{index}")
            self._tasks.append(asyncio.create_task(self._strike(fault, chance, progress)))

    async def finish(self) -> None:
        """Call this once the load has drained. It returns when whatever was killed is up again."""
        self._drained.set()
        await asyncio.gather(*self._tasks)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _strike(self, fault: Fault, chance: random.Random, progress: Progress) -> None:
        load = self._load
        whole_round = isinstance(fault, HangUp) or (
            isinstance(fault, UpstreamFault) and load.together and fault.at is None and not fault.duration
        )
        if not whole_round:
            point = chance.uniform(0.1, 0.5)
            if fault.at is not None:
                await self._unless_drained(asyncio.sleep(fault.at))
            elif load.together:
                await self._unless_drained(progress(max(1, int(point * load.users))))
            else:
                await self._unless_drained(asyncio.sleep(point * load.seconds))
            if self._drained.is_set():
                return
        started = self._now()
        explains, detail = await self._apply(fault, chance)
        if detail:
            finished = self._now()
            record = FaultRecord(
                fault=type(fault).__name__,
                round=self._round,
                started=started,
                finished=finished,
                excused_until=finished + (fault.grace if explains else 0),
                explains=explains,
                detail=detail,
            )
            self.struck.append((fault, record))

    async def _apply(self, fault: Fault, chance: random.Random) -> Struck:
        """A kill explains no time-out, because a service that hangs after a restart has not recovered."""
        if isinstance(fault, Kill):
            lost: tuple[ErrorKind, ...] = ("no connection", "connection lost") if fault.worker is None else ()
            return Struck(("5xx", *lost), await self._kill(fault))
        if isinstance(fault, HangUp):
            await self._drained.wait()  # The load processes do the hanging up.
            return Struck((), f"{fault.share:.0%} of callers hung up after {fault.after:g} s")
        stores = [store for name, store in self._stage.stores.items() if KINDS[name].is_struck_by(fault)]
        struck = await asyncio.gather(*(store.strike(fault, chance, self._lasting) for store in stores))
        return Struck(struck[0].explains, ", ".join(each.detail for each in struck if each.detail))

    async def _kill(self, fault: Kill) -> str:
        stage = self._stage
        process = stage.service if fault.worker is None else stage.workers[stage.plan.worker_index(fault.worker)]
        assert process is not None
        if process.exit_status():
            return ""  # It crashed by itself, and a restart would hide that.
        await process.stop(signal.SIGKILL)
        await asyncio.sleep(fault.down)
        try:
            process.start()
            if fault.worker is None:
                await stage.wait_until_ready(stage.client.target.port)
            else:
                await stage.wait_for_other(process)
        except StageError as error:
            self.broken.append(f"{process.name} did not recover from being killed: {error}")
        return f"killed and restarted {process.name}"

    async def _lasting(self, duration_s: float | None) -> None:
        duration_s = duration_s or (None if self._load.together else self._load.seconds / 4)
        await self._unless_drained(asyncio.sleep(duration_s) if duration_s else self._drained.wait())

    async def _unless_drained(self, waiting: Awaitable[object]) -> None:
        tasks = [asyncio.ensure_future(waiting), asyncio.ensure_future(self._drained.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
