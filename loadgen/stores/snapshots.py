"""What can be done with the contents of any private store."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

M = TypeVar("M")
Row = dict[str, Any]


class CannotRestore(Exception):
    """The message says why, to follow "it could not be put back: "."""


@dataclass(frozen=True)
class Change:
    """One row, or one key of a cache. `before` is None where it is new, and `after` where it is gone.

    `key` holds the values of the primary key. It is empty in a table that has none, where an update is two changes.
    """

    store: str
    table: str
    key: tuple[Any, ...]
    before: Row | None
    after: Row | None


class Snapshots(ABC, Generic[M]):
    """Call these while the service is at rest. A mark costs only what has changed since the last, and any mark can
    be restored, in any order.
    """

    @abstractmethod
    async def mark(self) -> M: ...

    @abstractmethod
    async def changes(self, since: M) -> list[Change]:
        """What differs now. Whatever was changed and changed back is left out."""

    @abstractmethod
    async def restore(self, mark: M) -> None: ...

    @abstractmethod
    def without(self, mark: M, first: M, last: M) -> M:
        """`mark`, less what changed between two earlier ones. It cannot be restored if the same data changed again."""

    @abstractmethod
    async def kept_bytes(self) -> int:
        """What it takes to keep the marks."""
