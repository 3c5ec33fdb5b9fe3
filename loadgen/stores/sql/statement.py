"""What a step sent to an SQL database means."""

import functools
import re
from collections.abc import Sequence
from typing import ClassVar

from loadgen.stores.meaning import Meaning, StepGroup, TableUse
from loadgen.stores.names import Names
from loadgen.stores.sql.dialect import Dialect
from loadgen.stores.sql.reading import Sql, read_sql
from loadgen.stores.sql.rows import known_values
from loadgen.stores.wire import WireStep

_CONTROL = frozenset({"begin", "commit", "rollback", "savepoint", "setting"})
_VALUES = re.compile(r"'(?:[^']|'')*'|(?<![\w$])\d+")
_MOST_GROUPS_KEPT, _MOST_EXPLAINED = 10_000, 8
_groups: dict[tuple[str, Dialect], StepGroup] = {}
_ORDERING = re.compile(r"[<>]|\b(between|greatest|least|max|min|order)\b", re.IGNORECASE)


class SqlStatement(Meaning):
    dialect: ClassVar[Dialect]
    own_tables: ClassVar[tuple[str, ...]] = ()
    """The names of the database's own tables begin with one of these."""
    housekeeping: ClassVar[frozenset[str]] = frozenset()
    """Drivers and pools call these functions when a connection is opened or given back."""

    @classmethod
    def worth_explaining(cls, steps: Sequence[WireStep]) -> list[int]:
        """Gives the places of the first few steps that are one whole query on a table."""
        queries = ((index, cls(step)) for index, step in enumerate(steps) if not step.cut)
        places = [at for at, each in queries if len(each.sql.verbs) == 1 and each.sql.reads and each.is_work]
        return places[:_MOST_EXPLAINED]

    @functools.cached_property
    def sql(self) -> Sql:
        return read_sql(self.wire.text, self.dialect)

    @property
    def shape(self) -> str:
        return self.sql.shape

    def shown(self, names: Names | None = None, files: Sequence[str] = ()) -> str:
        return self.sql.shown

    def shown_shape(self, shown: str, names: Names) -> str:
        return self.shape

    def group(self, names: Names) -> StepGroup:
        # Some drivers write values into the text, and parsing each such text would take minutes.
        template = _VALUES.sub("?", self.wire.text), self.dialect
        if template not in _groups:
            if len(_groups) >= _MOST_GROUPS_KEPT:
                _groups.clear()
            # A shape may ignore the names of result columns, which can be all that tells two queries apart.
            sql = self.sql
            words = set(re.findall(r"\b[a-z_]\w*", sql.shown.lower())) if sql.verbs == ("select",) else set()
            _groups[template] = StepGroup(" ".join([sql.shape, *sorted(words)]), sql.shown)
        return _groups[template]

    @property
    def is_work(self) -> bool:
        sql = self.sql
        if not sql.reads and sql.functions and sql.functions <= self.housekeeping:
            return False
        return not {"select", "insert", "update", "delete"}.isdisjoint(sql.verbs)

    @property
    def table_use(self) -> TableUse:
        sql = self.sql
        return TableUse(sql.reads, sql.writes, sql.reads if sql.locks else sql.writes)

    @property
    def named_rows(self) -> dict[str, list[str]]:
        return known_values(self.wire, self.dialect)

    @property
    def label(self) -> str:
        return " ".join([self.wire.store, *self.sql.verbs, *sorted(self.sql.writes or self.sql.reads)])

    @property
    def is_control(self) -> bool:
        return _CONTROL.issuperset(self.sql.verbs)

    @property
    def touches_data(self) -> bool:
        if self.sql.parsed:
            return any(not table.startswith(self.own_tables) for table in self.sql.reads)
        return not self.is_control

    @property
    def may_write(self) -> bool:
        return (bool(self.sql.writes) and self.wire.rows != 0) or "other" in self.sql.verbs

    @property
    def may_compare(self) -> bool:
        return bool(_ORDERING.search(self.wire.text))

    @property
    def takes_what_may_be_taken(self) -> bool:
        return not {"insert", "update"}.isdisjoint(self.sql.verbs)

    @property
    def is_lone_update(self) -> bool:
        return self.sql.verbs == ("update",)

    @property
    def removes(self) -> bool:
        return not {"delete", "truncate"}.isdisjoint(self.sql.verbs)

    @property
    def begins(self) -> bool:
        return "begin" in self.sql.verbs

    @property
    def ends(self) -> bool:
        return self.sql.verbs[-1:] in (("commit",), ("rollback",))

    @property
    def took_effect(self) -> bool:
        """A statement that writes only through a function may have done so with no row in its answer."""
        if self.ends:
            return not self.wire.error and self.wire.tag != "ROLLBACK" and self.sql.verbs[-1] == "commit"
        return not self.wire.error and (self.wire.rows != 0 or not self.sql.writes)
