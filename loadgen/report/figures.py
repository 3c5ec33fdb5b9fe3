"""Gives the rows of figures under a scorecard's checks. A figure that does not apply to a variant is None."""

from collections.abc import Callable, Mapping, Sequence

from loadgen.report.text import milliseconds, per_second
from loadgen.results.result import Result, VariantResult

Figures = Mapping[str, Callable[[VariantResult], str | None]]


def rows(figures: Figures, variants: Sequence[VariantResult]) -> dict[str, list[str]]:
    """Returns a cell for each variant, by the figure's name. A figure that applies to no variant is left out."""
    cells = {name: list(map(figure, variants)) for name, figure in figures.items()}
    return {name: [cell or "-" for cell in row] for name, row in cells.items() if any(row)}


def of_the_service(result: Result) -> Figures:
    """Leaves out the speed of a comparison's sides, which its own table gives as the means of their rounds."""
    has_pairs = result.command == "compare" and result.comparison and result.comparison.throughput
    return _COUNTS if has_pairs else {**_COUNTS, **_SPEED}


def _at_gate(variant: VariantResult) -> str | None:
    gates = [round.gate for round in variant.rounds if round.gate]
    return f"{min(gate.at_gate for gate in gates):,}" if gates else None


def _reached(variant: VariantResult) -> str | None:
    counts = [round.gate.workers_reached for round in variant.rounds if round.gate and round.gate.workers_reached]
    return str(min(counts)) if counts and max(counts) > 1 else None


def _warm_up_requests(variant: VariantResult) -> str | None:
    """Checks and errors count these, and no other figure does."""
    count = sum(round.requests.total for round in variant.rounds if not round.measured)
    return f"{count:,}" if count else None


def _generator_cpu(variant: VariantResult) -> str | None:
    starved = " starved" if variant.generator.starved else ""
    if variant.generator.limiting_fake:
        starved = ", late fake"
    return f"{variant.generator.cpu:.0%}{starved}" if variant.rounds else None


_COUNTS: Figures = {
    "ok": lambda v: f"{v.requests.ok:,}",
    "failed": lambda v: f"{v.requests.failed:,}" if v.requests.failed else None,
    "unknown": lambda v: f"{v.requests.unknown:,}" if v.requests.unknown else None,
    "errors excused by faults": lambda v: f"{v.excused_errors:,}" if v.excused_errors else None,
    "requests in warm-ups": _warm_up_requests,
}
_SPEED: Figures = {
    "ok a second": lambda v: per_second(v.throughput) if v.rounds or v.throughput else None,
    "median latency": lambda v: milliseconds(v.latency.p50_s) if v.latency else None,
    "p99 latency": lambda v: milliseconds(v.latency.p99_s) if v.latency else None,
}
OF_THE_GENERATOR: Figures = {
    "late / dropped": lambda v: f"{v.schedule.late:,} / {v.schedule.dropped:,}" if v.schedule else None,
    "at the gate, least": _at_gate,
    "gate spread, most": lambda v: milliseconds(v.generator.gate_spread_s) if _at_gate(v) else None,
    "workers reached": _reached,
    "generator CPU": _generator_cpu,
    "generator lag, most": lambda v: milliseconds(v.generator.lag_max_s) if v.rounds else None,
}
