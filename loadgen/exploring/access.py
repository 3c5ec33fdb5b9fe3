"""What a step reads and writes, and so whether two tasks can conflict."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.analysis.attribution import is_control, redis_key, waits_for_work
from loadgen.exploring.words import pattern
from loadgen.snapshots.base import Change
from loadgen.snapshots.tables import Table
from loadgen.tap.sql import Sql, read_sql
from loadgen.tap.step import WireStep

_REDIS_READS = re.compile(
    r"M?GET|GET(RANGE|BIT)|EXISTS|TYPE|P?TTL|STRLEN|WATCH|KEYS|[HSZ]?SCAN|BIT(COUNT|POS)|PFCOUNT|\w+_RO|"
    r"H(M?GET|GETALL|EXISTS|KEYS|VALS|LEN)|L(LEN|RANGE|INDEX|POS)|S(CARD|M?ISMEMBER|MEMBERS|RANDMEMBER|INTER|UNION|DIFF)|"
    r"Z(CARD|COUNT|M?SCORE|(REV)?(RANK|RANGE(BY\w+)?))|X(LEN|(REV)?RANGE|READ)"
)
_ALL_ARE_KEYS = re.compile(r"DEL|UNLINK|MGET|EXISTS|WATCH|RENAME(NX)?|RPOPLPUSH|S(INTER|UNION|DIFF)(STORE)?")
_TWO_KEYS = frozenset({"LMOVE", "SMOVE", "COPY"})
_ANY_KEY = frozenset({"KEYS", "SCAN", "FLUSHDB", "FLUSHALL", "DBSIZE"})
_NO_DATA = frozenset({"PUBLISH", "SUBSCRIBE", "PSUBSCRIBE", "UNSUBSCRIBE", "SCRIPT", "UNWATCH", "TIME"})
_LOOKS_FIRST = re.compile(r"\b(select|conflict|update|delete|merge)\b", re.IGNORECASE)
_TAKES_ADVISORY = re.compile(r"pg_(try_)?advisory_(xact_)?(un)?lock(_shared)?")
_NAME = re.compile(r"\w+")


class Resource(NamedTuple):
    """A table, or a pattern of keys or of upstream paths. The name "" stands for all that the store has."""

    store: str
    name: str


Resources = frozenset[Resource]
ADVISORY = Resource("postgres", "advisory locks")


@dataclass(frozen=True)
class Access:
    """A plain insert reads nothing, so two of them do not conflict. `locks` are taken without a write."""

    reads: Resources = frozenset()
    writes: Resources = frozenset()
    locks: Resources = frozenset()

    def __or__(self, other: "Access") -> "Access":
        return Access(self.reads | other.reads, self.writes | other.writes, self.locks | other.locks)

    @property
    def touched(self) -> Resources:
        return self.reads | self.writes | self.locks

    def conflicts(self, other: "Access") -> Resources:
        return common(self.writes | self.locks, other.reads) | common(other.writes | other.locks, self.reads)


def total(accesses: Iterable[Access]) -> Access:
    return functools.reduce(Access.__or__, accesses, Access())


def common(these: Resources, those: Resources) -> Resources:
    return frozenset(
        each
        for one, other in ((these, those), (those, these))
        for each in one
        if each in other or Resource(each.store, "") in other
    )


def resource_of(change: Change) -> Resource:
    return Resource(change.store, change.table if change.store == "postgres" else pattern(str(change.key[0])))


class Catalogue:
    """`definitions` has the text behind each name that leads to tables: a view, a function, or a table's triggers."""

    def __init__(self, tables: Iterable[Table] = (), definitions: Mapping[str, str] | None = None) -> None:
        self.tables = {table.name: table for table in tables}
        self._mentions = {name: set(_NAME.findall(text)) for name, text in (definitions or {}).items()}
        self._of_sql = functools.lru_cache(maxsize=4096)(self._read_sql)

    def access(self, step: WireStep) -> Access:
        if is_control(step) or waits_for_work(step):
            return Access()
        if step.store == "postgres":
            return self._of_sql(step.text)
        if step.store == "redis":
            keys = frozenset(Resource("redis", pattern(key)) for key in _redis_keys(step))
            return Access(keys, frozenset() if _REDIS_READS.fullmatch(step.text) else keys)
        path = frozenset({Resource("upstream", pattern(step.text.partition(" ")[2]))})
        return Access(path, path)

    def is_plain(self, sql: Sql) -> bool:
        """Whether it touches only the tables that it names: no view, trigger or function of the user's is involved."""
        return "other" not in sql.verbs and not self._behind(
            {*sql.functions, *sql.writes, *sql.reads - self.tables.keys()}
        )

    def _read_sql(self, text: str) -> Access:
        sql = read_sql(text)
        if not sql.parsed or re.match(r"\s*execute\b", text, re.IGNORECASE):
            return Access(anything := frozenset({Resource("postgres", "")}), anything)
        opaque = set(_NAME.findall(text)) if "other" in sql.verbs and not sql.locks else set()
        # What a function or a trigger does with the tables that it names is not known, so it may do anything.
        behind = self._behind({*sql.functions, *sql.writes, *opaque}) | opaque
        viewed = self._behind(sql.reads - self.tables.keys())
        written = [self.tables[name] for name in sql.writes if name in self.tables]
        unread = set() if _LOOKS_FIRST.search(sql.shown) else {table.name for table in written if not table.unique}
        parents = {column.references[0] for table in written for column in table.columns if column.references}
        reads = self._resources({*(sql.reads - unread), *behind, *viewed, *parents})
        locks = self._resources({*sql.reads, *viewed}) if sql.locks else frozenset()
        if any(map(_TAKES_ADVISORY.fullmatch, {*sql.functions, *behind})):
            reads, locks = reads | {ADVISORY}, locks | {ADVISORY}
        return Access(reads, self._resources({*sql.writes, *behind}), locks)

    def _behind(self, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        waiting = list(names)
        while waiting:
            mentioned = self._mentions.get(waiting.pop(), set())
            fresh = {spelling for word in mentioned for spelling in (word, word.lower())} - found
            found |= fresh
            waiting += fresh
        return found

    def _resources(self, names: Iterable[str]) -> Resources:
        return frozenset(Resource("postgres", name) for name in names if name in self.tables)


def label(step: WireStep) -> str:
    """What kind of step it is, in words that are the same in every run."""
    if step.store == "postgres":
        sql = read_sql(step.text)
        return " ".join(["postgres", *sql.verbs, *sorted(sql.writes or sql.reads)])
    return f"{step.store} {step.text.partition(' ')[0]}"


def ends_transaction(step: WireStep) -> bool:
    if step.store == "postgres":
        return read_sql(step.text).verbs[-1:] in (("commit",), ("rollback",))
    return step.store == "redis" and step.text in ("EXEC", "DISCARD")


def _redis_keys(step: WireStep) -> list[str]:
    words = [word or "" for word in step.parameters]
    if step.text in _NO_DATA:
        return []
    if step.text in _ANY_KEY:
        return [""]
    if step.text.startswith(("EVAL", "FCALL")):
        return (words[2 : 2 + int(words[1])] if words[1:] and words[1].isdigit() else []) or [""]
    if step.text.startswith("MSET"):
        return words[::2]
    if _ALL_ARE_KEYS.fullmatch(step.text) or step.text in _TWO_KEYS:
        return words[:2] if step.text in _TWO_KEYS else words
    return [key] if (key := redis_key(step)) else []
