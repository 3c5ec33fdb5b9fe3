"""Takes a stage's operations from the load processes into its history."""

import asyncio
import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from loadgen.analysis.measures import RoundMeasures
from loadgen.drive.messages import Batch, Drained
from loadgen.history.writer import HistoryWriter
from loadgen.redaction.redactor import Redactor
from loadgen.runner.live import LiveFigures, Snapshot
from loadgen.runner.options import Progress
from loadgen.scenario.loads import Load
from loadgen.wording import counted


class HistoryReceiver:
    def __init__(self, writer: HistoryWriter, redactor: Redactor, progress: Progress | None) -> None:
        self._writer, self._redactor = writer, redactor
        self._progress = progress or Progress()
        self._received: collections.Counter[int] = collections.Counter()
        self._users: dict[int, int] = {}
        self._in_round = 0
        self.measures = RoundMeasures()
        self._arrived = asyncio.Event()
        self._show: Callable[[Batch], None] | None = None

    def take(self, batch: Batch) -> None:
        self._redactor.learn(batch.secrets)
        self._users[batch.process_index] = batch.users
        if batch.printed:
            sys.stderr.write(batch.printed)
        if batch.measurements:
            self.measures.add(batch.measurements)
        if batch.count:
            self._writer.write(batch.lines)
            self._received[batch.process_index] += batch.count
            self._in_round += batch.count
            self._arrived.set()
        if self._show:
            self._show(batch)

    @contextlib.contextmanager
    def showing(self, title: str, load: Load) -> Iterator[None]:
        """Give the round's figures to the progress. Batches, even empty ones, come often enough to be the clock."""
        progress, figures = self._progress, LiveFigures(self._redactor.text)
        began, next_s = time.monotonic(), progress.figures_every_s or 0.0

        def show(batch: Batch) -> None:
            nonlocal next_s
            figures.add(batch.lines)
            if (elapsed_s := time.monotonic() - began) >= next_s:
                next_s = elapsed_s + (progress.figures_every_s or 0.0)
                progress.figures(Snapshot(title, load, elapsed_s, sum(self._users.values()), *figures.rows(elapsed_s)))

        progress.status(title)
        with self._shown_by(show if progress.figures_every_s else None):
            yield
        progress.status(f"{title}: counting")

    @contextlib.contextmanager
    def setting_up(self, title: str) -> Iterator[None]:
        """Say how many users have yet to finish on_start or prepare."""

        def show(batch: Batch) -> None:
            if left := sum(self._users.values()):
                self._progress.status(f"{title}: setting up, {counted(left, 'user')} to go")

        with self._shown_by(show):
            yield

    @contextlib.contextmanager
    def _shown_by(self, show: Callable[[Batch], None] | None) -> Iterator[None]:
        self._show = show
        try:
            yield
        finally:
            self._show = None

    def start_round(self) -> None:
        self._in_round, self.measures = 0, RoundMeasures()

    async def until(self, operations: int) -> None:
        while self._in_round < operations:
            self._arrived.clear()
            await self._arrived.wait()

    def discrepancy(self, drained: list[Drained]) -> str | None:
        """Says so if any operation was lost or doubled on its way here."""
        for reply in drained:
            if reply.recorded != (received := self._received[index := reply.process_index]):
                return f"load process {index} recorded {reply.recorded:,} operations and {received:,} arrived"
        return None
