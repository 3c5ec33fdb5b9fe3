"""Follows a Redis connection: commands, pipelines, MULTI, scripts and pub/sub."""

import collections
from collections.abc import Callable

from loadgen.stores.redis.resp import RespParser, Value
from loadgen.stores.wire import MOST_PARAMETERS, MOST_PENDING, CannotFollow, Reader, Sent, WireStep, as_text

_SUBSCRIBING = {f"{kind}{verb}": kind for kind in ("", "P", "S") for verb in ("SUBSCRIBE", "UNSUBSCRIBE")}
# Redis gives one count for channels and patterns together, and another for shard channels.
_COUNTED_WITH = {"": "P", "P": ""}
_PUSHED = frozenset({*(name.lower().encode() for name in _SUBSCRIBING), b"message", b"pmessage", b"smessage"})
_PUSH, _ARRAY, _ERRORS = ord(">"), ord("*"), b"-!"


class RedisReader(Reader):
    def __init__(self, end: Callable[[WireStep], None]) -> None:
        super().__init__(end)
        self._asked, self._answered = RespParser(inline=True), RespParser(inline=False)
        self._awaited: collections.deque[tuple[WireStep, int]] = collections.deque()
        """Each step stands with its number of arguments."""
        self._in_multi = self._has_pushes = False
        self._channels: dict[str, int] = {}
        self._confirmed = 0

    def from_service(self, data: bytes) -> Sent:
        sent: Sent = []
        start = 0
        for command, end in self._asked.feed(data):
            if command.words:
                sent.append((start, self._ask(command)))
            start = end
        if len(self._awaited) > MOST_PENDING:
            raise CannotFollow(f"over {MOST_PENDING:,} commands were waiting for an answer")
        return sent

    def from_store(self, data: bytes) -> None:
        for value, _ in self._answered.feed(data):
            first = value.words[0] if value.words else None
            if self._is_pushed(value):
                self._take_pushed(value)
            elif self._awaited:
                step, _ = self._awaited.popleft()
                if step.text == "RESET":
                    self._channels, self._has_pushes = {}, False
                if value.kind in _ERRORS:
                    step.error = as_text(first or b"")
                else:
                    step.rows = int(first is not None) if value.count is None else value.count
                    step.values = [None if word is None else as_text(word) for word in value.words]
                    step.has_all_values = (value.count or 0) <= len(value.words)
                    step.tag = as_text(first) if first is not None and value.kind in b"+:" else ""
                self.end(step)

    def _ask(self, command: Value) -> WireStep:
        name, *words = (as_text(word or b"") for word in command.words)
        name = name.upper()
        if name == "CLIENT" and [word.upper() for word in words] in (["REPLY", "OFF"], ["REPLY", "SKIP"]):
            raise CannotFollow("the client has turned Redis's answers off")
        step = WireStep(
            text=name,
            parameters=[] if name in ("AUTH", "HELLO") else list(words),
            cut=(command.count or 0) > MOST_PARAMETERS + 1,
            in_transaction=self._in_multi,
        )
        self._in_multi = name == "MULTI" or (self._in_multi and name not in ("EXEC", "DISCARD", "RESET"))
        self._awaited.append((step, (command.count or len(command.words)) - 1))
        return step

    def _is_pushed(self, value: Value) -> bool:
        """RESP2 has no kind for a push, but there a subscriber may ask nothing whose answer could look like one."""
        if value.kind != _ARRAY or self._has_pushes or not value.words or value.words[0] not in _PUSHED:
            return value.kind == _PUSH
        return any(self._channels.values()) or bool(self._awaited and self._awaited[0][0].text in _SUBSCRIBING)

    def _take_pushed(self, value: Value) -> None:
        """A SUBSCRIBE is answered once for each channel, among the messages, and ends with the last of those.

        An UNSUBSCRIBE that names no channel is answered once for each channel that the client had.
        """
        self._has_pushes |= value.kind == _PUSH
        name = as_text(value.words[0] or b"").upper() if value.words else ""
        if name not in _SUBSCRIBING or not (count := value.words[-1] or b"").isdigit():
            return
        kind = _SUBSCRIBING[name]
        self._channels[kind] = int(count) - self._channels.get(_COUNTED_WITH.get(kind, "none"), 0)
        if self._awaited and self._awaited[0][0].text == name:
            step, named = self._awaited[0]
            self._confirmed += 1
            if self._confirmed == named or not (named or self._channels[kind]):
                self._awaited.popleft()
                self._confirmed = 0
                self.end(step)
