"""How a store runs a statement."""

from typing import NamedTuple


class TableRead(NamedTuple):
    """A part of a plan that reads `rows` of a table. `how` is the store's name for it, such as "Seq Scan"."""

    how: str
    table: str
    filter: str
    rows: float
    kept: float


class QueryPlan(NamedTuple):
    """No text in a plan has values. Unless it was `measured`, its rows are the planner's estimates."""

    text: str
    reads: list[TableRead]
    returned: float
    measured: bool
    sort_key: str = ""
    aggregates: bool = False
