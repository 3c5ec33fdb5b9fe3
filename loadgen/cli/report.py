"""`loadgen report`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from loadgen.analysis.rebuild import with_operations
from loadgen.cli import common
from loadgen.errors import UsageError
from loadgen.report.files import write_reports
from loadgen.report.terminal import make_console, show_verdict
from loadgen.report.verdicts import as_it_stands
from loadgen.results.folder import RESULT, RunFolder
from loadgen.results.result import Result


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or the result.json in it.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the reports here, and not in RUN.")] = None,
    as_json: common.Json = False,
) -> None:
    """Rebuild a run's reports from its folder. Exits 0 once they are written, whatever the run's verdict."""
    folder = RunFolder(run.parent if run.name == RESULT and run.is_file() else run)
    with contextlib.ExitStack() as held:
        if out is None or out.resolve() == folder.path.resolve():
            out = None
            held.enter_context(folder.locked())
        stored = folder.read_result()
        result = with_operations(stored, folder)
        destination = folder if out is None else _destination(folder, result, out, held)
        write_reports(folder, result, destination)
    if as_json:
        sys.stdout.buffer.write((folder.path / RESULT).read_bytes() if result is stored else result.to_json().encode())
    else:
        show_verdict(make_console(), msgspec.structs.replace(as_it_stands(result), folder=str(destination.path)))


def _destination(folder: RunFolder, result: Result, out: Path, held: contextlib.ExitStack) -> RunFolder:
    if (out / RESULT).exists() and folder.path.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"--out {out} is a run folder that holds {folder.path}. Name another folder.")
    destination = held.enter_context(RunFolder.claim(result.scenario, out))
    destination.write_text(RESULT, result.to_json())
    return destination
