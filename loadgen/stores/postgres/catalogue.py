"""Which tables a statement reads, writes and locks, also through views, triggers, functions and foreign keys."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping

from loadgen.stores.access import Access, Catalogue, Resource, Resources, StoredTable
from loadgen.stores.postgres.rows import known_values, surely_differ
from loadgen.stores.postgres.sql import Sql, read_sql
from loadgen.stores.postgres.tables import ON_READ
from loadgen.stores.wire import WireStep

_LOOKS_FIRST = re.compile(r"\b(select|conflict|update|delete|merge|truncate)\b", re.IGNORECASE)
_TAKES_ADVISORY = re.compile(r"pg_(try_)?advisory_(xact_)?(un)?lock(_shared)?")
# Prepared statements, materialised views and the values of sequences lead to tables that are not known.
_TOUCHES_ANY = re.compile(
    r"^(execute|refresh)\b|\b(setval|pg_sequence_last_value|last_value(?!\s*\())\b", re.IGNORECASE
)
_UPDATES = re.compile(r"\bupdate\b", re.IGNORECASE)
_NAME = re.compile(r"\w+")
_QUOTED = re.compile(r'"([^"]+)"')
_ADVISORY = Resource("postgres", "advisory locks")
_ANY_TABLE = frozenset({Resource("postgres", "")})


class TableCatalogue(Catalogue):
    """`definitions` has the text behind each name that leads to tables: a view, a function, or a table's triggers.

    A name in a statement is read without its schema, and stands for every table, view and function that has it.
    """

    def __init__(self, tables: Iterable[StoredTable] = (), definitions: Mapping[str, str] | None = None) -> None:
        self._named: dict[str, list[StoredTable]] = {}
        for table in tables:
            self._named.setdefault(_bare(table), []).append(table)
        self.tables = {table.name: table for same in self._named.values() for table in same}
        self._mentions = {name: _names(text) for name, text in (definitions or {}).items()}
        self._children: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
        for table in self.tables.values():
            for parent, column in (each.references for each in table.columns if each.references):
                self._children[parent].add((_bare(table), column))
        self._of_sql = functools.lru_cache(maxsize=4096)(self._read_sql)

    def access(self, step: WireStep) -> Access:
        return Access(_ANY_TABLE, _ANY_TABLE) if step.cut else self._of_sql(step.text)

    def can_meet(self, one: WireStep, other: WireStep, shared: Resources) -> bool:
        """Whatever is not a plain statement on one table meets all that it conflicts with."""
        if len(shared) > 1 or one.cut or other.cut:
            return True
        ((_, whole_name),) = shared
        sqls = [read_sql(wire.text) for wire in (one, other)]
        if not all(sql.parsed and self._is_plain(sql) for sql in sqls) or whole_name not in self.tables:
            return True
        table = _bare(self.tables[whole_name])
        if any(table in self._dependants(sql) for sql in sqls):
            return True
        if not all(table in sql.reads for sql in sqls):  # One only refers to it by a foreign key.
            return any(table in sql.reads and (sql.locks or sql.removes) for sql in sqls)
        columns = [column for each in self._named[table] for column in each.columns]
        ours, theirs = known_values(one), known_values(other)
        telling = (ours.keys() & theirs.keys()) - {column.name for column in columns if column.computed}
        are_inserts = all(sql.verbs == ("insert",) for sql in sqls)
        if are_inserts or all(self._can_collide(sql, table) for sql in sqls):
            if any(column.in_unique and not column.in_key for column in columns):
                return True
            telling &= {column.name for column in columns if column.in_key}
        return not any(
            all(surely_differ(our, their) for our in ours[name] for their in theirs[name]) for name in telling
        )

    def _is_plain(self, sql: Sql) -> bool:
        """Whether it touches only the tables that it names: no view, trigger or function of the user's is involved."""
        names = {*sql.functions, *sql.writes, *self._dependants(sql), *self._read_through(sql)}
        return not ("other" in sql.verbs or _TOUCHES_ANY.search(sql.shown) or self._behind(names))

    def _dependants(self, sql: Sql) -> set[str]:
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

    def _can_collide(self, sql: Sql, name: str) -> bool:
        """Whether it takes or gives up a value that only one row of that table may have."""
        if name not in sql.writes:
            return False
        tables = self._named[name]
        if any(table.unique for table in tables) and (sql.removes or sql.verbs != ("update",)):
            return True
        unique = [column for table in tables for column in table.columns if column.in_unique]
        return any(column.computed or sql.assigned & {column.name, "*"} for column in unique)

    def _read_sql(self, text: str) -> Access:
        sql = read_sql(text)
        if not sql.parsed or _TOUCHES_ANY.search(sql.shown):
            return Access(_ANY_TABLE, _ANY_TABLE)
        opaque = _names(text) if "other" in sql.verbs and not sql.locks else set()
        # What a function or a trigger does with the tables that it names is not known, so it may do anything.
        viewed, dependants = self._behind(self._read_through(sql)), self._dependants(sql)
        behind = self._behind({*sql.functions, *sql.writes, *dependants, *opaque}) | opaque
        if {"delete", "truncate", "merge"} & behind:  # It may cascade.
            behind |= self._descendants(behind)
            behind |= self._behind(behind)
        written = [table for name in sql.writes for table in self._named.get(name, ())]
        unread = {name for name in map(_bare, written) if not self._can_collide(sql, name)}
        if _LOOKS_FIRST.search(sql.shown):
            unread = set()
        parents = {column.references[0] for table in written for column in table.columns if column.references}
        reads = self._resources({*(sql.reads - unread), *behind, *viewed, *parents, *dependants})
        locks = self._resources({*sql.reads, *viewed, *dependants} if sql.locks else dependants)
        hidden: set[Resource] = set()
        if any(map(_TAKES_ADVISORY.fullmatch, {*sql.functions, *behind, *viewed})):
            hidden.add(_ADVISORY)
        if "execute" in behind | viewed:  # It builds a statement, which may name any table.
            hidden |= _ANY_TABLE
        return Access(reads | hidden, self._resources({*sql.writes, *behind}), locks | hidden, _ADVISORY in hidden)

    def _read_through(self, sql: Sql) -> set[str]:
        """Reading a table fires none of its triggers."""
        return {name + ON_READ if name in self._named else name for name in sql.reads}

    def _behind(self, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        waiting = list(names)
        for name in waiting:
            fresh = {word for key in (name, name + ON_READ) for word in self._mentions.get(key, ())} - found
            found |= fresh
            waiting += fresh
        return found

    def _resources(self, names: Iterable[str]) -> Resources:
        return frozenset(Resource("postgres", table.name) for name in names for table in self._named.get(name, ()))


class ClusterCatalogue(Catalogue):
    """Asks the catalogue of each step's database. `unknown` has the databases that were used and have none."""

    def __init__(self) -> None:
        self._by_database: dict[str, TableCatalogue] = {}
        self.unknown: set[str] = set()

    def add(self, database: str, catalogue: TableCatalogue) -> None:
        self._by_database[database] = catalogue
        self.tables = {**self.tables, **catalogue.tables}

    def access(self, step: WireStep) -> Access:
        if catalogue := self._of(step):
            return catalogue.access(step)
        self.unknown.add(step.database)
        return Access(_ANY_TABLE, _ANY_TABLE)

    def can_meet(self, one: WireStep, other: WireStep, shared: Resources) -> bool:
        catalogue = self._of(one)
        return not catalogue or catalogue is not self._of(other) or catalogue.can_meet(one, other, shared)

    def _of(self, step: WireStep) -> TableCatalogue | None:
        """A step that was rebuilt from its text names no database, and is taken to be in the first."""
        return self._by_database.get(step.database or next(iter(self._by_database)))


def _bare(table: StoredTable) -> str:
    return table.bare_name or table.name


def _names(text: str) -> set[str]:
    """As written, in case they are quoted, and as Postgres folds them."""
    return {*_NAME.findall(text), *_NAME.findall(text.lower()), *_QUOTED.findall(text)}
