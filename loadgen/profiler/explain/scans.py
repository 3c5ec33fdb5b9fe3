"""Finds statements that read far more rows than they return."""

from loadgen.profiler.explain.sources import Origin, quote
from loadgen.profiler.traffic import StepShape
from loadgen.results.findings import Finding, Statement
from loadgen.stores.plans import QueryPlan, TableRead
from loadgen.wording import counted

# Below this, reading the whole table costs about as much as a round trip, and a planner may prefer it to an index.
FEWEST_ROWS = 5_000
_LEAST_RATIO = 50


def is_scan(shape: StepShape, plan: QueryPlan) -> bool:
    return any(read.rows >= max(FEWEST_ROWS, _LEAST_RATIO * _returned(shape, plan)) for read in plan.reads)


def _returned(shape: StepShape, plan: QueryPlan) -> float:
    return plan.returned if shape.example.rows is None else shape.example.rows


def finding(shape: StepShape, plan: QueryPlan, origin: Origin, share: float) -> Finding:
    read, returned = max(plan.reads, key=lambda read: read.rows), _returned(shape, plan)
    where = f"In `{origin.operation}`, " if origin.operation else ""
    verb = "change" if shape.meaning.table_use.writes else "return"
    message = (
        f"{where}{origin.quote(shape.text)} reads {'' if plan.measured else 'about '}"
        f"{counted(read.rows, 'row')} of {read.table} to {verb} {returned:,.0f}: {read.how}"
        f"{f' with the filter {quote(read.filter)}' if read.filter else ''}. "
        f"With the queueing behind it, it takes {share:.0%} of request time. {_remedy(read, plan)}"
    )
    statements = [Statement("scanning", shape.text), Statement("plan", plan.text)]
    return origin.place(Finding(kind="scan", message=message, share=share, statements=statements))


def _remedy(read: TableRead, plan: QueryPlan) -> str:
    if read.filter and read.kept < read.rows / 10:
        return f"Add an index on {read.table} that matches the filter."
    if plan.aggregates:
        return "If it needs every row, store or cache the total. If not, index the columns that it joins on."
    if plan.sort_key:
        return f"Add an index that matches its order, {quote(plan.sort_key)}, and the columns that it joins on."
    return "Index the columns that it joins on, or page by key and not by OFFSET."
