"""Reads which statuses a run's requests were answered with."""

from pathlib import Path

from loadgen.history.history import History
from loadgen.results.folder import HISTORY
from loadgen.results.result import VariantResult


def statuses_by_name(run_folder: str, variant: VariantResult) -> dict[str, list[int | None]]:
    """Returns the statuses of the tasks' requests, in the order in which they first came."""
    path = Path(run_folder, variant.folder, HISTORY)
    statuses: dict[str, list[int | None]] = {}
    for operation in History(path) if path.is_file() else ():
        if operation.phase == "task" and operation.status not in statuses.setdefault(operation.name, []):
            statuses[operation.name].append(operation.status)
    return statuses
