"""The flags that the commands share, and how the commands begin and end."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer
from rich.console import Console

from loadgen.cli.progress import progress_for
from loadgen.drive.driver import Fleet
from loadgen.errors import UsageError
from loadgen.report.findings import show_findings
from loadgen.report.terminal import make_console, show_variants, show_verdict
from loadgen.results.result import Result
from loadgen.runner.options import Options

MASTER_PORT = 5557

Target = Annotated[str, typer.Argument(metavar="FILE|SAMPLE", help="A scenario file, or a sample from `loadgen list`.")]
Users = Annotated[int | None, typer.Option("--users", "-n", min=1, metavar="N", help="Replace the load's users.")]
Rounds = Annotated[int | None, typer.Option(min=1, metavar="R", help="Replace a burst's rounds.")]
Duration = Annotated[float | None, typer.Option(metavar="SECONDS", help="Replace a timed load's duration.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**53, metavar="S", help="Repeat a run's random choices.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. By default a new one in loadgen-runs/.")]
Json = Annotated[bool, typer.Option("--json", help="Print result.json, and nothing else, on standard output.")]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="HOST", help="A host beyond loopback that is yours to test.")
]
Processes = Annotated[
    int | None, typer.Option(min=0, max=256, metavar="N", help="Load processes here: 1, or 0 with --expect-workers.")
]
ExpectWorkers = Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="Wait for N `loadgen worker`s to join.")]
Bind = Annotated[
    str | None, typer.Option(metavar="ADDRESS[:PORT]", help="Where workers and their load reach this host.")
]


def address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and not parts.path:
            return parts.hostname, parts.port or MASTER_PORT
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not an address. Write it like HOST or HOST:{MASTER_PORT}.")


def make_fleet(processes: int | None = None, expect_workers: int = 0, bind: str | None = None) -> Fleet:
    if not expect_workers:
        if bind or processes == 0:
            raise UsageError("--bind and --processes 0 are for workers on other hosts. Add --expect-workers N.")
        return Fleet(processes=processes or 1)
    host, port = address(bind or "127.0.0.1")
    if host in ("0.0.0.0", "::", "*"):
        raise UsageError("Workers are told to send their load to the --bind address. Give this host's own.")
    return Fleet(processes=processes or 0, remote=expect_workers, host=host, port=port)


@contextlib.contextmanager
def _output_to_standard_error() -> Iterator[None]:
    """Redirects the file descriptor itself, so that it also holds for a program that an invariant runs."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


@contextlib.contextmanager
def running(options: Options, seed: int | None) -> Iterator[Options]:
    """Shows progress on standard error, where the scenario's own prints go too."""
    progress = progress_for(make_console(stderr=True))
    with _output_to_standard_error(), progress.showing():
        yield replace(options, progress=progress, seed=options.seed if seed is None else seed)


def finish(result: Result, as_json: bool, show_more: Callable[[Console, Result], None] | None = None) -> NoReturn:
    """Prints the result and exits with its code. `show_more` prints a command's own part."""
    if as_json:
        sys.stdout.buffer.write(result.to_json().encode())
    else:
        console = make_console()
        show_variants(console, result)
        if show_more:
            show_more(console, result)
        show_findings(console, result)
        show_verdict(console, result)
    raise typer.Exit(result.exit_code)
