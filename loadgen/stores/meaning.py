"""What a step means. Each kind of store answers for its own steps, so no other code reads their text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from loadgen.stores.names import Names
from loadgen.stores.step_faults import CUT, LOST_ANSWER, StepFault
from loadgen.stores.wire import WireStep

_WORD_WITH_DIGIT = re.compile(r"[\w-]*\d[\w-]*")


class StepGroup(NamedTuple):
    """A profile adds up the steps that have an equal `key`, and shows them as `text`, which has no values."""

    key: str
    text: str


class TableUse(NamedTuple):
    """The tables that a statement names. `reads` has them all, and `locked` those whose rows it writes or locks."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    locked: frozenset[str] = frozenset()


class Meaning(ABC):
    """The answers given here are those of a store with no transactions, in which every step touches data."""

    def __init__(self, wire: WireStep) -> None:
        self.wire = wire

    @property
    @abstractmethod
    def shape(self) -> str:
        """A text that is equal for steps that differ only in their values."""

    @abstractmethod
    def shown(self, names: Names | None = None, files: Sequence[str] = ()) -> str:
        """The step as a report shows it. `files` are those of the code that sent it.

        Without `names`, a key or a path is whole. It can then hold a credential, and must go through the redactor.
        """

    def shown_shape(self, shown: str, names: Names) -> str:
        """The shape by which a report folds repeats. The shown text serves where the source has its key or path."""
        return shown if names.knows(shown.partition(" ")[2]) else self.shape

    def group(self, names: Names) -> StepGroup:
        """How a profile groups the step. It is asked of every step under load, so it must be quick."""
        return StepGroup(self.shape, self.shown(names))

    @property
    def is_work(self) -> bool:
        """Whether a profile counts it as a round trip that a request could save, as a BEGIN or a SET is not."""
        return not self.is_control

    @property
    def table_use(self) -> TableUse:
        return TableUse()

    @property
    def named_rows(self) -> dict[str, list[str]]:
        """The user's values by which it picks its rows, by their columns. A key has the column ""."""
        return {}

    @property
    def shown_error(self) -> str | None:
        """The store's error, without any of the user's values."""
        return self.wire.error

    @property
    def label(self) -> str:
        """What kind of step it is, in words that are the same in every run. A race's id is made from it."""
        return f"{self.wire.store} {self.wire.text.partition(' ')[0]}"

    @property
    def is_control(self) -> bool:
        """Whether it only runs a transaction or a connection."""
        return False

    @property
    def touches_data(self) -> bool:
        """Whether it reads or writes the user's data, as a driver's first look at the server does not."""
        return not self.is_control

    @property
    def may_write(self) -> bool:
        """Whether it can have changed the store, and so given a worker something to do."""
        return False

    @property
    def is_lone_update(self) -> bool:
        """Whether all that it does is to change rows in place."""
        return False

    @property
    def removes(self) -> bool:
        """Whether it deletes rows, keys or members of a collection."""
        return False

    @property
    def may_compare(self) -> bool:
        """Whether what it does can depend on which of two stored values is the greater."""
        return False

    @property
    def overwrites(self) -> bool:
        """Whether it sets a key to a value that it brings, whatever was there."""
        return False

    @property
    def takes_what_may_be_taken(self) -> bool:
        """Whether it stores a value, and only a constraint could tell it that another has stored the same."""
        return False

    @property
    def can_fill(self) -> bool:
        """Whether it is one of the ways in which a service puts an entry into a cache."""
        return False

    @property
    def effects(self) -> list[tuple[str, object]]:
        """What it sends to the world outside, each as where to and what: a published message, a job or a call."""
        return []

    @property
    def only_asks(self) -> bool:
        """Whether it is a call that changes nothing in the world outside, so that it may be sent again and again."""
        return False

    @property
    def counts_once(self) -> bool:
        """Whether an equal call that comes after it is no further effect."""
        return False

    @property
    def idempotent_as(self) -> str | None:
        """Calls to the world outside that have an equal one are promised to do no more together than one does."""
        return None

    @property
    def faults(self) -> tuple[StepFault, ...]:
        """The ways in which production can fail it. These two suit any store that is reached over a connection."""
        return CUT, LOST_ANSWER

    @property
    def waits_for_work(self) -> bool:
        """Whether the store answers only once there is something to take, as a queue does."""
        return False

    @property
    def begins(self) -> bool:
        """Whether it opens a transaction."""
        return False

    @property
    def ends(self) -> bool:
        """Whether it commits a transaction or rolls one back."""
        return False

    @property
    def is_queued(self) -> bool:
        """Whether the store only notes it, and runs it when its transaction ends."""
        return False

    @property
    def took_effect(self) -> bool:
        """Whether its answer shows that it did what it asked for. For a step that ends, that is a commit."""
        return not self.wire.error and self.wire.rows != 0

    @property
    def was_turned_down(self) -> bool:
        """Whether the answer says that a write did not happen, as when a lock is taken and must be asked for again."""
        return False

    @property
    def error_remedies(self) -> tuple[str, ...]:
        """What to do about its error, where an overlap is known to cause that error."""
        return ()

    @property
    def lost_a_deadlock(self) -> bool:
        """Whether the store failed it to break a deadlock."""
        return False


def without_ids(text: str) -> str:
    """Puts a ? for each word with a digit, which in a key or a path is a value."""
    return _WORD_WITH_DIGIT.sub("?", text).strip()
