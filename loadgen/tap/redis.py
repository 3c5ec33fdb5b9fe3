"""Follows a Redis connection: commands, pipelines, MULTI, scripts and pub/sub."""

import collections
from collections.abc import Callable

from loadgen.tap.resp import Value, Values
from loadgen.tap.step import MOST_PARAMETERS, MOST_PENDING, Reader, Sent, Unreadable, WireStep, as_text

_SUBSCRIBING = frozenset(f"{prefix}{verb}" for prefix in ("", "P", "S") for verb in ("SUBSCRIBE", "UNSUBSCRIBE"))
_PUSHED = frozenset({*(name.lower().encode() for name in _SUBSCRIBING), b"message", b"pmessage", b"smessage"})
_PUSH, _ARRAY, _ERRORS = ord(">"), ord("*"), b"-!"


class RedisReader(Reader):
    def __init__(self, end: Callable[[WireStep], None]) -> None:
        super().__init__(end)
        self._asked, self._answered = Values(inline=True), Values(inline=False)
        self._awaited: collections.deque[WireStep] = collections.deque()
        self._in_multi = False
        self._subscribed = False

    def from_service(self, data: bytes) -> Sent:
        sent: Sent = []
        start = 0
        for command, end in self._asked.feed(data):
            if command.words:
                sent.append((start, self._ask(command)))
            start = end
        if len(self._awaited) > MOST_PENDING:
            raise Unreadable(f"over {MOST_PENDING:,} commands were waiting for an answer")
        return sent

    def from_store(self, data: bytes) -> None:
        for value, _ in self._answered.feed(data):
            first = value.words[0] if value.words else None
            if value.kind == _PUSH or (value.kind == _ARRAY and self._subscribed and first in _PUSHED):
                self._take_pushed(value)
            elif self._awaited:
                step = self._awaited.popleft()
                if value.kind in _ERRORS:
                    step.error = as_text(first or b"")
                else:
                    step.rows = int(first is not None) if value.count is None else value.count
                    step.tag = as_text(first) if first is not None and value.kind in b"+:" else ""
                self.end(step)

    def _ask(self, command: Value) -> WireStep:
        name, *words = (as_text(word or b"") for word in command.words)
        name = name.upper()
        if name == "CLIENT" and [word.upper() for word in words] in (["REPLY", "OFF"], ["REPLY", "SKIP"]):
            raise Unreadable("the client has turned Redis's answers off")
        step = WireStep(
            text=name,
            parameters=[] if name in ("AUTH", "HELLO") else list(words),
            cut=(command.count or 0) > MOST_PARAMETERS + 1,
            in_transaction=self._in_multi,
        )
        self._in_multi = name == "MULTI" or (self._in_multi and name not in ("EXEC", "DISCARD", "RESET"))
        self._subscribed |= name in _SUBSCRIBING
        self._awaited.append(step)
        return step

    def _take_pushed(self, value: Value) -> None:
        """A SUBSCRIBE is answered once for each channel, among the messages. The first of those ends it."""
        name = as_text(value.words[0] or b"").upper() if value.words else ""
        if self._awaited and self._awaited[0].text == name:
            self.end(self._awaited.popleft())
        if name in _SUBSCRIBING and value.words[-1] == b"0":
            self._subscribed = any(step.text in _SUBSCRIBING for step in self._awaited)
