"""Which tables a statement reads, writes and locks, also through views, triggers, functions and foreign keys."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from loadgen.stores.access import Access, Catalogue, Resource, Resources, StoredTable
from loadgen.stores.sql.dialect import Dialect
from loadgen.stores.sql.reading import Sql, read_sql
from loadgen.stores.sql.rows import known_values, surely_differ
from loadgen.stores.wire import WireStep

ON_READ = " when read"
_LOOKS_FIRST = re.compile(r"\b(select|conflict|update|delete|merge|truncate|replace|ignore)\b", re.IGNORECASE)
_UPDATES = re.compile(r"\bupdate\b", re.IGNORECASE)
_NAME = re.compile(r"\w+")
_QUOTED = re.compile(r'"([^"]+)"|`([^`]+)`|\[([^]]+)]')


class TableCatalogue(Catalogue):
    """`definitions` has the text behind each name that leads to tables: a function, or a table's triggers. That of
    a view is under its name with ON_READ.

    A name in a statement is read without its schema, and stands for every table, view and function that has it.
    """

    def __init__(
        self, dialect: Dialect, tables: Iterable[StoredTable] = (), definitions: Mapping[str, str] | None = None
    ) -> None:
        self._dialect, self._any_table = dialect, frozenset({Resource(dialect.store, "")})
        self.tables = {}
        self._named: dict[str, list[StoredTable]] = {}
        self._children: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
        for table in tables:
            self.tables[table.name], folded = table, self._folded(table)
            self._named.setdefault(folded.bare_name, []).append(folded)
            for parent, column in (each.references for each in folded.columns if each.references):
                self._children[parent].add((folded.bare_name, column))
        self._mentions: dict[str, set[str]] = collections.defaultdict(set)
        for name, text in (definitions or {}).items():
            on_read = ON_READ if name.endswith(ON_READ) else ""
            self._mentions[dialect.folded(name.removesuffix(ON_READ)) + on_read] |= self._names(text)
        self._of_sql = functools.lru_cache(maxsize=4096)(self._read_sql)
        self._reached = functools.lru_cache(maxsize=4096)(self._names_reached)

    def access(self, step: WireStep) -> Access:
        return Access(self._any_table, self._any_table) if step.cut else self._of_sql(step.text)

    def may_call(self, step: WireStep, function: str) -> bool:
        """Whether it calls that function, by itself or through a function or a trigger of the user's."""
        return function in self._reached(step.text)

    def can_meet(self, one: WireStep, other: WireStep, shared: Resources) -> bool:
        """Whatever is not a plain statement on one table meets all that it conflicts with."""
        if len(shared) > 1 or one.cut or other.cut:
            return True
        ((_, whole_name),) = shared
        sqls = [read_sql(wire.text, self._dialect) for wire in (one, other)]
        if not all(sql.parsed and self._is_plain(sql) for sql in sqls) or whole_name not in self.tables:
            return True
        table = self._bare(self.tables[whole_name])
        if any(table in self._dependants(sql) for sql in sqls):
            return True
        if not all(table in sql.reads for sql in sqls):  # One only refers to it by a foreign key.
            return any(table in sql.reads and (sql.locks or sql.removes) for sql in sqls)
        columns = [column for each in self._named[table] for column in each.columns]
        ours, theirs = known_values(one, self._dialect), known_values(other, self._dialect)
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
        return not ("other" in sql.verbs or self._dialect.touches_any.search(sql.shown) or self._behind(names))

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
        sql = read_sql(text, self._dialect)
        if not sql.parsed or self._dialect.touches_any.search(sql.shown):
            return Access(self._any_table, self._any_table)
        opaque = self._names(text) if "other" in sql.verbs and not sql.locks else set()
        # What a function or a trigger does with the tables that it names is not known, so it may do anything.
        viewed, dependants = self._behind(self._read_through(sql)), self._dependants(sql)
        behind = self._behind({*sql.functions, *sql.writes, *dependants, *opaque}) | opaque
        if {"delete", "truncate", "merge", "replace"} & behind:  # It may cascade.
            behind |= self._descendants(behind)
            behind |= self._behind(behind)
        written = [table for name in sql.writes for table in self._named.get(name, ())]
        unread = {name for name in map(self._bare, written) if not self._can_collide(sql, name)}
        if _LOOKS_FIRST.search(sql.shown):
            unread = set()
        parents = {column.references[0] for table in written for column in table.columns if column.references}
        reads = self._resources({*(sql.reads - unread), *behind, *viewed, *parents, *dependants})
        locks = self._resources({*sql.reads, *viewed, *dependants} if sql.locks else dependants)
        named_lock = any(map(self._dialect.named_lock.fullmatch, {*sql.functions, *behind, *viewed}))
        hidden = {Resource(self._dialect.store, "advisory locks")} if named_lock else set()
        if "execute" in behind | viewed:  # It builds a statement, which may name any table.
            hidden |= self._any_table
        return Access(reads | hidden, self._resources({*sql.writes, *behind}), locks | hidden, named_lock)

    def _names_reached(self, text: str) -> set[str]:
        sql = read_sql(text, self._dialect)
        return {*sql.functions, *self._behind({*sql.functions, *sql.writes})}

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
        tables = (table for name in names for table in self._named.get(name, ()))
        return frozenset(Resource(self._dialect.store, table.name) for table in tables)

    def _bare(self, table: StoredTable) -> str:
        return self._dialect.folded(table.bare_name or table.name)

    def _folded(self, table: StoredTable) -> StoredTable:
        """Gives the table with its bare name and its columns spelt as in a statement that has been read."""
        fold = self._dialect.folded
        columns = [
            msgspec.structs.replace(
                each, name=fold(each.name), references=each.references and tuple(map(fold, each.references))
            )
            for each in table.columns
        ]
        return replace(table, columns=columns, bare_name=self._bare(table))

    def _names(self, text: str) -> set[str]:
        """Gives each word as written, in case it is quoted, and in lower case."""
        names = {*_NAME.findall(text), *_NAME.findall(text.lower()), *map("".join, _QUOTED.findall(text))}
        return set(map(self._dialect.folded, names))
