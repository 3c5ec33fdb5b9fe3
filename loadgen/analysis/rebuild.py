"""Figures for each operation, for a run folder whose result.json was written without them."""

import collections

import msgspec

from loadgen.analysis.operations import worst_first
from loadgen.analysis.tally import Tally
from loadgen.history.history import History
from loadgen.results.figures import OperationFigures
from loadgen.results.folder import HISTORY, RunFolder
from loadgen.results.result import Result, RoundResult, VariantResult


def with_operations(result: Result, folder: RunFolder) -> Result:
    """Adds the missing figures, or returns the same object. Verdicts stay as given, so these operations have none."""
    lacking = [variant for variant in result.variants if variant.requests.total and not variant.operations]
    if not lacking:
        return result
    variants = [_rebuilt(variant, folder) if variant in lacking else variant for variant in result.variants]
    return msgspec.structs.replace(result, variants=variants)


def _rebuilt(variant: VariantResult, folder: RunFolder) -> VariantResult:
    try:
        return msgspec.structs.replace(variant, operations=_operations(variant, folder))
    except (OSError, ValueError, RuntimeError, msgspec.DecodeError) as error:
        note = f"There are no figures for each operation, since a history could not be read: {error}"
        return msgspec.structs.replace(variant, notes=[*variant.notes, note])


def _operations(variant: VariantResult, folder: RunFolder) -> list[OperationFigures]:
    stages: dict[str, list[RoundResult]] = collections.defaultdict(list)
    for round in variant.rounds:
        stages[round.folder or variant.folder].append(round)
    counts = Tally()
    for name, rounds in stages.items():
        path = (folder.path / name / HISTORY).resolve()
        if not path.is_relative_to(folder.path.resolve()):
            raise ValueError(f"{name} is outside the run folder")
        measured = {round.index for round in rounds if round.measured}
        faults = [fault for round in rounds for fault in round.faults]
        counts.add((operation for operation in History(path) if operation.round in measured), faults)
    duration_s = sum(round.loaded_s or round.duration_s for round in variant.rounds if round.measured)
    return worst_first(each.figures(name, duration_s) for name, each in counts.by_name.items())
