"""What a step sent to Redis means."""

import re
from collections.abc import Sequence

from loadgen.stores.meaning import Meaning, StepGroup, without_ids
from loadgen.stores.names import Names
from loadgen.stores.payloads import start_of
from loadgen.stores.step_faults import StepFault
from loadgen.stores.wire import LOST

_FRAMING = frozenset({"AUTH", "HELLO", "CLIENT", "SELECT", "PING", "MULTI", "EXEC"})
_CONTROL = _FRAMING | {"INFO", "DISCARD", "QUIT"}
_SCRIPTS = frozenset({"EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO"})
_STREAM_READS = frozenset({"XREAD", "XREADGROUP"})
# Their first argument is a subcommand, a password, a message or a count.
_KEYLESS = _CONTROL | {"ECHO", "SCRIPT", "FUNCTION", "CONFIG", "ACL", "MIGRATE", "SCAN", "WAIT", "COMMAND"}
_POPS = frozenset({"BLPOP", "BRPOP", "BZPOPMIN", "BZPOPMAX"})
_COUNTED_POPS = frozenset({"BLMPOP", "BZMPOP"})
_BLOCKING = _POPS | _COUNTED_POPS | {"BLMOVE", "BRPOPLPUSH"}
PUBLISHING = frozenset({"PUBLISH", "SPUBLISH"})
_PUSHING = frozenset({"LPUSH", "RPUSH", "LPUSHX", "RPUSHX"})
SENDING = PUBLISHING | _PUSHING | {"XADD"}
# These answer 0 when they did not write.
_CONDITIONAL = frozenset({"SETNX", "HSETNX", "MSETNX", "RENAMENX", "LPUSHX", "RPUSHX"})
# A queue's library ends a job with where to reply, which differs by thread. What the worker then does is compared too.
_WORDS_OF_A_JOB = 100
_STREAM_ID = re.compile(r"\*|\d+(-(\d+|\*))?")
_READING = frozenset({"GET", "MGET", "HGET", "HMGET", "HGETALL", "EXISTS", "LLEN", "LRANGE", "ZRANGE", "ZRANGEBYSCORE"})
_SETTING = frozenset({"SET", "SETEX", "PSETEX", "MSET", "HSET", "HMSET"})
_REMOVING = frozenset({"DEL", "UNLINK", "GETDEL", "HDEL", "SREM", "LREM", "LTRIM", "XDEL", "XTRIM"})
_READ_ONLY = StepFault(
    "write refused",
    "{} is refused, as it is during a failover",
    instead=b"PING\r\n",
    answer=b"-READONLY You can't write against a read only replica.\r\n",
    error="READONLY",
)


class RedisCommand(Meaning):
    @property
    def key(self) -> str | None:
        """Its first key. The other arguments are the user's data."""
        name, words = self.wire.text, self.wire.parameters
        if name in _SCRIPTS:
            return words[2] if len(words) > 2 and words[1] != "0" else None
        if name in _STREAM_READS | _COUNTED_POPS:
            return next(iter(self.awaited_keys), None)
        return words[0] if words and name not in _KEYLESS else None

    @property
    def awaited_keys(self) -> list[str]:
        """The keys from which a command that can block takes its answer."""
        name, words = self.wire.text, [word or "" for word in self.wire.parameters]
        if name in _STREAM_READS:
            rest = words[len(self._stream_options) + 1 :]
            return rest[: len(rest) // 2]
        if name in _COUNTED_POPS:
            return words[2 : 2 + int(words[1])] if words[1:] and words[1].isdecimal() else []
        return words[:-1] if name in _POPS else words[:1]

    @property
    def _stream_options(self) -> list[str]:
        words = [(word or "").upper() for word in self.wire.parameters]
        return words[: words.index("STREAMS")] if "STREAMS" in words else words

    @property
    def effects(self) -> list[tuple[str, object]]:
        if self.wire.text not in SENDING or not self.wire.parameters:
            return []
        target, *words = (word or "" for word in self.wire.parameters)
        if self.wire.text in PUBLISHING:
            return [(target, start_of(message)) for message in words]
        if self.wire.text in _PUSHING:
            return [(target, start_of(job, _WORDS_OF_A_JOB)) for job in words]
        return [(target, {name: start_of(value, _WORDS_OF_A_JOB) for name, value in _stream_fields(words)})]

    @property
    def faults(self) -> tuple[StepFault, ...]:
        """Many clients send a command again when its connection is cut, so only a refusal reaches the user's code."""
        can_be_refused = self.may_write and not (self.wire.in_transaction or self.wire.text in PUBLISHING)
        return (*super().faults, _READ_ONLY) if can_be_refused else super().faults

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
    def named_rows(self) -> dict[str, list[str]]:
        """Any of its arguments may be a key."""
        return {"": [word for word in self.wire.parameters if word]} if self.key else {}

    @property
    def shown_error(self) -> str | None:
        error = self.wire.error
        return error if error is None or error == LOST else error.partition(" ")[0].removesuffix(":")

    @property
    def is_control(self) -> bool:
        return self.wire.text in _CONTROL

    @property
    def may_write(self) -> bool:
        return not self._answered_no and self.wire.text not in _READING | _CONTROL - {"EXEC"}

    @property
    def removes(self) -> bool:
        return self.wire.text in _REMOVING or self.wire.text.startswith("ZREM")

    @property
    def overwrites(self) -> bool:
        return self.wire.text in _SETTING or self.wire.text == "GETSET"

    @property
    def takes_what_may_be_taken(self) -> bool:
        options = {(word or "").upper() for word in self.wire.parameters[2:]}
        return self.wire.text in _SETTING and options.isdisjoint({"NX", "GET"})

    @property
    def can_fill(self) -> bool:
        return self.wire.text in _SETTING or self.wire.text == "SETNX"

    @property
    def waits_for_work(self) -> bool:
        return self.wire.text in _BLOCKING or (self.wire.text in _STREAM_READS and "BLOCK" in self._stream_options)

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
        return not self.wire.error and not self._answered_no

    @property
    def was_turned_down(self) -> bool:
        return self._answered_no or (self.wire.text in _SCRIPTS and self.wire.rows == 0)

    @property
    def _answered_no(self) -> bool:
        """An empty answer is no refusal from a script, or from a command that answers with the old value."""
        wire = self.wire
        if wire.text == "SET" and "GET" in (options := {(word or "").upper() for word in wire.parameters[2:]}):
            return bool(wire.rows and not wire.in_transaction) if "NX" in options else "XX" in options and not wire.rows
        if wire.text in _CONDITIONAL:
            return wire.tag == "0"
        return wire.rows == 0 and wire.text not in _SCRIPTS and wire.text != "GETSET"


def _stream_fields(words: list[str]) -> list[tuple[str, str]]:
    """The fields of an XADD follow its options and the entry's id. A number after an option's name is no id."""
    for at, word in enumerate(words):
        if _STREAM_ID.fullmatch(word) and not (at and words[at - 1].upper() in ("MAXLEN", "MINID", "LIMIT", "~", "=")):
            return list(zip(words[at + 1 :: 2], words[at + 2 :: 2], strict=False))
    return []
