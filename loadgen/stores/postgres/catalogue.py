"""Tells what a statement touches in a Postgres that may have several databases."""

from loadgen.stores.access import Access, Catalogue, Resource, Resources
from loadgen.stores.sql.catalogue import TableCatalogue
from loadgen.stores.wire import WireStep

_ANY_TABLE = frozenset({Resource("postgres", "")})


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

    def unwatched(self, step: WireStep) -> dict[str, str]:
        """How far a sequence has counted is not compared, since every insert that is rolled back leaves a gap."""
        sets_one = (catalogue := self._of(step)) and catalogue.may_call(step, "setval")
        return {"sequences": "the service keeps a value of its own in a sequence, with setval"} if sets_one else {}

    def _of(self, step: WireStep) -> TableCatalogue | None:
        """A step that was rebuilt from its text names no database, and is taken to be in the first."""
        return self._by_database.get(step.database or next(iter(self._by_database)))
