"""Takes a stage's operations from the load processes into its history."""

import asyncio
import collections
from collections.abc import Callable

from loadgen.drive.messages import Batch, Drained
from loadgen.history.writer import HistoryWriter
from loadgen.redaction.redactor import Redactor


class HistoryReceiver:
    def __init__(self, writer: HistoryWriter, redactor: Redactor, on_count: Callable[[int], None]) -> None:
        self._writer, self._redactor, self._on_count = writer, redactor, on_count
        self._received: collections.Counter[int] = collections.Counter()
        self._in_round = 0
        self._arrived = asyncio.Event()

    def take(self, batch: Batch) -> None:
        self._redactor.learn(batch.secrets)
        if batch.count:
            self._writer.write(batch.lines)
            self._received[batch.process_index] += batch.count
            self._in_round += batch.count
            self._arrived.set()
            self._on_count(self._in_round)

    def start_round(self) -> None:
        self._in_round = 0

    async def until(self, operations: int) -> None:
        while self._in_round < operations:
            self._arrived.clear()
            await self._arrived.wait()

    def discrepancy(self, drained: list[Drained]) -> str | None:
        """Whether any operation was lost or doubled on its way here."""
        for reply in drained:
            if reply.recorded != (received := self._received[index := reply.process_index]):
                return f"load process {index} recorded {reply.recorded:,} operations and {received:,} arrived"
        return None
