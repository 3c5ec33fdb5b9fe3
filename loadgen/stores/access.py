"""What a step reads and writes, and so whether two tasks can conflict."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from loadgen.stores.wire import WireStep


class Resource(NamedTuple):
    """A table, or a pattern of keys or of upstream paths. The name "" stands for all that the store has."""

    store: str
    name: str


Resources = frozenset[Resource]


@dataclass(frozen=True)
class Access:
    """A plain insert reads nothing, so two of them do not conflict. `locks` are taken without a write.

    A `named_lock` is on no data. The step takes or releases it, and it may be released before its transaction ends.
    """

    reads: Resources = frozenset()
    writes: Resources = frozenset()
    locks: Resources = frozenset()
    named_lock: bool = False

    def __or__(self, other: "Access") -> "Access":
        named_lock = self.named_lock or other.named_lock
        return Access(self.reads | other.reads, self.writes | other.writes, self.locks | other.locks, named_lock)

    @property
    def touched(self) -> Resources:
        return self.reads | self.writes | self.locks

    def conflicts(self, other: "Access") -> Resources:
        return common(self.writes | self.locks, other.reads) | common(other.writes | other.locks, self.reads)


def total(accesses: Iterable[Access]) -> Access:
    return functools.reduce(Access.__or__, set(accesses), Access())


def common(these: Resources, those: Resources) -> Resources:
    return frozenset(
        each
        for one, other in ((these, those), (those, these))
        for each in one
        if each in other or Resource(each.store, "") in other
    )


class Column(msgspec.Struct, frozen=True):
    """`default` is its expression, or "identity". `references` is the table and column of its foreign key.

    It is `in_unique` if its value can decide whether two rows break a unique or an exclusion constraint. A
    `virtual` one is computed when it is read, and is not stored.
    """

    name: str
    quoted: str
    type: str
    computed: bool
    default: str | None
    in_key: bool
    references: tuple[str, str] | None
    in_unique: bool = False
    virtual: bool = False


@dataclass(frozen=True)
class StoredTable:
    """A table that holds rows. A partition has the names of the table which it is part of.

    `name` tells it from every other table, so outside the usual schema it is qualified. `bare_name` never is.

    It is `unique` if one insert can shut out another: by a constraint other than a primary key that is generated.
    """

    name: str
    quoted: str
    columns: list[Column]
    unique: bool = False
    bare_name: str = ""

    @property
    def key(self) -> list[Column]:
        return [column for column in self.columns if column.in_key]


class Catalogue(ABC):
    """Tells what a step touches in one running store. `tables` is empty for a store that has none."""

    tables: Mapping[str, StoredTable] = {}
    write_lock: Resources = frozenset()
    """Every write takes this, in a store that has one lock for all. A step reads it if any other write can fail it."""

    @abstractmethod
    def access(self, step: WireStep) -> Access:
        """Where it is not known what a step touches, it must touch everything."""

    def can_meet(self, one: WireStep, other: WireStep, shared: Resources) -> bool:
        """Whether two steps that conflict on `shared` may touch the same part of it. No means surely not."""
        return True

    def unwatched(self, step: WireStep) -> dict[str, str]:
        """Names what the step changes that no snapshot has, each with a clause that says so."""
        return {}
