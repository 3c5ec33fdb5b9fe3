"""Carries out a round's faults, and records what they did."""

import asyncio
import random
import signal
from collections.abc import Awaitable, Callable, Sequence

from loadgen.errors import StageError
from loadgen.history.operation import ErrorKind, FaultRecord
from loadgen.scenario.faults import CutPostgres, Fault, HangUp, Kill, UpstreamFault, UpstreamSlows
from loadgen.scenario.loads import Load
from loadgen.stage.stage import Stage
from loadgen.stores.postgres.server.use import APPLICATION_NAME

Progress = Callable[[int], Awaitable[None]]
"""Returns once that many of the round's operations have finished."""

_CUT = """
    select count(pg_terminate_backend(pid)) from pg_stat_activity
    where backend_type = 'client backend' and application_name not like $1 || '%'
"""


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
            self._tasks.append(asyncio.create_task(self._strike(index, fault, chance, progress)))

    async def finish(self) -> None:
        """Call this once the load has drained. It returns when whatever was killed is up again."""
        self._drained.set()
        await asyncio.gather(*self._tasks)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _strike(self, index: int, fault: Fault, chance: random.Random, progress: Progress) -> None:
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
        explains, detail = await self._apply(index, fault, chance)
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

    async def _apply(self, index: int, fault: Fault, chance: random.Random) -> tuple[tuple[ErrorKind, ...], str]:
        """The errors that the fault explains, and what it did: nothing, if it found nothing to strike.

        Only a slow upstream explains a time-out. A service that hangs after a cut or a restart has not recovered.
        """
        if isinstance(fault, Kill):
            lost: tuple[ErrorKind, ...] = ("no connection", "connection lost") if fault.worker is None else ()
            return ("5xx", *lost), await self._kill(fault)
        if isinstance(fault, CutPostgres):
            assert self._stage.database is not None
            count = await self._stage.database.writer.fetchval(_CUT, APPLICATION_NAME)
            return ("5xx", "connection lost"), f"cut {count} Postgres connections" if count else ""
        if isinstance(fault, UpstreamFault):
            count, slows = await self._disturb_upstream(index, fault, chance), isinstance(fault, UpstreamSlows)
            detail = f"{'slowed' if slows else 'failed'} {count} upstream calls" if count else ""
            return ("5xx", "timeout") if slows else ("5xx",), detail
        assert isinstance(fault, HangUp)
        await self._drained.wait()  # The load processes do the hanging up.
        return (), f"{fault.share:.0%} of callers hung up after {fault.after:g} s"

    async def _kill(self, fault: Kill) -> str:
        stage = self._stage
        process = stage.service if fault.worker is None else stage.workers[fault.worker]
        assert process is not None
        if process.exit_status():
            return ""  # It crashed by itself, and a restart would hide that.
        await process.stop(signal.SIGKILL)
        await asyncio.sleep(fault.down)
        try:
            process.start()
            if fault.worker is None:
                await stage.wait_until_ready(stage.client.target.port)
        except StageError as error:
            self.broken.append(f"{process.name} did not recover from being killed: {error}")
        return f"killed and restarted {process.name}"

    async def _disturb_upstream(self, index: int, fault: UpstreamFault, chance: random.Random) -> int:
        upstream = self._stage.upstream
        assert upstream is not None
        duration = fault.duration or (None if self._load.together else self._load.seconds / 4)
        upstream.faults[index] = (fault, chance)
        try:
            await self._unless_drained(asyncio.sleep(duration) if duration else self._drained.wait())
        finally:
            del upstream.faults[index]
        return upstream.struck.pop(index, 0)

    async def _unless_drained(self, waiting: Awaitable[object]) -> None:
        tasks = [asyncio.ensure_future(waiting), asyncio.ensure_future(self._drained.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
