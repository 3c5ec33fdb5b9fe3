"""What a step sent to Redis means."""

import itertools
import re
from collections.abc import Sequence

from loadgen.stores.meaning import Meaning, StepGroup, without_ids
from loadgen.stores.names import Names
from loadgen.stores.wire import LOST

_FRAMING = frozenset({"AUTH", "HELLO", "CLIENT", "SELECT", "PING", "MULTI", "EXEC"})
_CONTROL = _FRAMING | {"INFO", "DISCARD", "QUIT"}
_SCRIPTS = frozenset({"EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO"})
_STREAM_READS = frozenset({"XREAD", "XREADGROUP"})
# Their first argument is a subcommand, a password, a message or a count.
_KEYLESS = _CONTROL | {"ECHO", "SCRIPT", "FUNCTION", "CONFIG", "ACL", "MIGRATE", "SCAN", "WAIT", "COMMAND"}
_BLOCKING = _STREAM_READS | {"BLPOP", "BRPOP", "BLMOVE", "BLMPOP", "BRPOPLPUSH", "BZPOPMIN", "BZPOPMAX", "BZMPOP"}
_READING = frozenset({"GET", "MGET", "HGET", "HMGET", "HGETALL", "EXISTS", "LLEN", "LRANGE", "ZRANGE", "ZRANGEBYSCORE"})
_SETTING = frozenset({"SET", "SETEX", "PSETEX", "MSET", "HSET", "HMSET"})


class RedisCommand(Meaning):
    @property
    def key(self) -> str | None:
        """Its first key. The other arguments are the user's data."""
        name, words = self.wire.text, self.wire.parameters
        if name in _SCRIPTS:
            return words[2] if len(words) > 2 and words[1] != "0" else None
        if name in _STREAM_READS:
            return next((key for word, key in itertools.pairwise(words) if (word or "").upper() == "STREAMS"), None)
        return words[0] if words and name not in _KEYLESS else None

    @property
    def shape(self) -> str:
        return without_ids(f"{self.wire.text} {self.key or ''}")

    def shown(self, names: Names | None = None, files: Sequence[str] = ()) -> str:
        key = self.key or ""
        return f"{self.wire.text} {names.key(key, files) if names else key}".rstrip()

    def group(self, names: Names) -> StepGroup:
        """A key that the source does not have is grouped by its first word."""
        command, words = self.wire.text, self.wire.parameters
        if not words:
            return StepGroup(command, command)
        key = "?" if command.startswith("EVAL") else words[0] or ""
        if names.knows(key):
            text = f"{command} {names.key(key)}"
            return StepGroup(text, text)
        prefix = re.match(r"[A-Za-z_.-]+:", key)
        return StepGroup(f"{command} {prefix[0] if prefix else ''}?", f"{command} ?")

    @property
    def is_work(self) -> bool:
        return self.wire.text not in _FRAMING

    @property
    def shown_error(self) -> str | None:
        error = self.wire.error
        return error if error is None or error == LOST else error.partition(" ")[0].removesuffix(":")

    @property
    def is_control(self) -> bool:
        return self.wire.text in _CONTROL

    @property
    def may_write(self) -> bool:
        return self.wire.rows != 0 and self.wire.text not in _READING | _CONTROL - {"EXEC"}

    @property
    def overwrites(self) -> bool:
        return self.wire.text in _SETTING or self.wire.text == "GETSET"

    @property
    def can_fill(self) -> bool:
        return self.wire.text in _SETTING or self.wire.text == "SETNX"

    @property
    def waits_for_work(self) -> bool:
        return self.wire.text in _BLOCKING

    @property
    def begins(self) -> bool:
        return self.wire.text == "MULTI"

    @property
    def ends(self) -> bool:
        return self.wire.text in ("EXEC", "DISCARD")

    @property
    def is_queued(self) -> bool:
        return self.wire.in_transaction and not self.ends

    @property
    def took_effect(self) -> bool:
        if self.ends:
            return self.wire.text == "EXEC" and not self.wire.error and bool(self.wire.rows)
        return super().took_effect

    @property
    def was_turned_down(self) -> bool:
        return self.wire.rows == 0
