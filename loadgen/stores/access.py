"""What a step reads and writes, and so whether two tasks can conflict."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.stores.postgres.sql import Sql, read_sql
from loadgen.stores.postgres.tables import ON_READ, StoredTable
from loadgen.stores.redis.keys import Keys
from loadgen.stores.snapshots import Change
from loadgen.stores.tokens import pattern
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import is_control, waits_for_work

_LOOKS_FIRST = re.compile(r"\b(select|conflict|update|delete|merge)\b", re.IGNORECASE)
_TAKES_ADVISORY = re.compile(r"pg_(try_)?advisory_(xact_)?(un)?lock(_shared)?")
# Prepared statements, materialised views and the values of sequences lead to tables that are not known.
_TOUCHES_ANY = re.compile(
    r"^(execute|refresh)\b|\b(setval|pg_sequence_last_value|last_value(?!\s*\())\b", re.IGNORECASE
)
_UPDATES = re.compile(r"\bupdate\b", re.IGNORECASE)
_NAME = re.compile(r"\w+")
_QUOTED = re.compile(r'"([^"]+)"')


class Resource(NamedTuple):
    """A table, or a pattern of keys or of upstream paths. The name "" stands for all that the store has."""

    store: str
    name: str


Resources = frozenset[Resource]
ADVISORY = Resource("postgres", "advisory locks")
_ANY_TABLE = frozenset({Resource("postgres", "")})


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

    def __init__(self, tables: Iterable[StoredTable] = (), definitions: Mapping[str, str] | None = None) -> None:
        self.tables = {table.name: table for table in tables}
        self._mentions = {name: _names(text) for name, text in (definitions or {}).items()}
        self._children: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
        for table in self.tables.values():
            for parent, column in (each.references for each in table.columns if each.references):
                self._children[parent].add((table.name, column))
        self.stamps: frozenset[str] = frozenset()
        """The shapes of the statements that only note when a user was last seen, once they are known."""
        self._keys = Keys()
        self._of_sql = functools.lru_cache(maxsize=4096)(self._read_sql)

    def access(self, step: WireStep) -> Access:
        if is_control(step) or waits_for_work(step):
            return Access()
        if step.store == "postgres":
            return Access(_ANY_TABLE, _ANY_TABLE) if step.cut else self._of_sql(step.text)
        if step.store == "redis":
            return Access(*(frozenset(Resource("redis", pattern(key)) for key in keys) for keys in self._keys.of(step)))
        path = frozenset({Resource("upstream", pattern(step.text.partition(" ")[2]))})
        return Access(path, path)

    def is_plain(self, sql: Sql) -> bool:
        """Whether it touches only the tables that it names: no view, trigger or function of the user's is involved."""
        names = {*sql.functions, *sql.writes, *self.dependants(sql), *self._read_through(sql)}
        return not ("other" in sql.verbs or _TOUCHES_ANY.search(sql.shown) or self._behind(names))

    def dependants(self, sql: Sql) -> set[str]:
        """The tables that it reaches by foreign keys, to check or to cascade, when it removes or renumbers a row."""
        children = {
            child
            for name in sql.writes
            for child, column in self._children[name]
            if sql.removes or (column in sql.assigned and _UPDATES.search(sql.shown))
        }
        return children | self._descendants(children)

    def _descendants(self, names: Iterable[str]) -> set[str]:
        reached = [child for name in names for child, _ in self._children.get(name, ())]
        for name in reached:
            reached += {child for child, _ in self._children[name]} - {*reached}
        return set(reached)

    def can_collide(self, sql: Sql, name: str) -> bool:
        """Whether it takes or gives up a value that only one row of that table may have."""
        if name not in sql.writes:
            return False
        table = self.tables[name]
        if table.unique and (sql.removes or sql.verbs != ("update",)):
            return True
        unique = [column for column in table.columns if column.in_unique]
        return any(column.computed or sql.assigned & {column.name, "*"} for column in unique)

    def _read_sql(self, text: str) -> Access:
        sql = read_sql(text)
        if not sql.parsed or _TOUCHES_ANY.search(sql.shown):
            return Access(_ANY_TABLE, _ANY_TABLE)
        opaque = _names(text) if "other" in sql.verbs and not sql.locks else set()
        # What a function or a trigger does with the tables that it names is not known, so it may do anything.
        viewed, dependants = self._behind(self._read_through(sql)), self.dependants(sql)
        behind = self._behind({*sql.functions, *sql.writes, *dependants, *opaque}) | opaque
        if {"delete", "truncate", "merge"} & behind:  # It may cascade.
            behind |= self._descendants(behind)
            behind |= self._behind(behind)
        written = [self.tables[name] for name in sql.writes if name in self.tables]
        unread = {table.name for table in written if not self.can_collide(sql, table.name)}
        if _LOOKS_FIRST.search(sql.shown):
            unread = set()
        parents = {column.references[0] for table in written for column in table.columns if column.references}
        reads = self._resources({*(sql.reads - unread), *behind, *viewed, *parents, *dependants})
        locks = self._resources({*sql.reads, *viewed, *dependants} if sql.locks else dependants)
        hidden: set[Resource] = set()
        if any(map(_TAKES_ADVISORY.fullmatch, {*sql.functions, *behind, *viewed})):
            hidden.add(ADVISORY)
        if "execute" in behind | viewed:  # It builds a statement, which may name any table.
            hidden |= _ANY_TABLE
        return Access(reads | hidden, self._resources({*sql.writes, *behind}), locks | hidden)

    def _read_through(self, sql: Sql) -> set[str]:
        """Reading a table fires none of its triggers."""
        return {name + ON_READ * (name in self.tables) for name in sql.reads}

    def _behind(self, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        waiting = list(names)
        for name in waiting:
            fresh = {word for key in (name, name + ON_READ) for word in self._mentions.get(key, ())} - found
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


def _names(text: str) -> set[str]:
    """As written, in case they are quoted, and as Postgres folds them."""
    return {*_NAME.findall(text), *_NAME.findall(text.lower()), *_QUOTED.findall(text)}
