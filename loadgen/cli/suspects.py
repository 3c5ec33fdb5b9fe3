"""`loadgen suspects`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from loadgen.report.terminal import make_console, say
from loadgen.report.text import one_line
from loadgen.suspects.search import search
from loadgen.wording import counted


def suspects(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Python files, or folders to search.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the hits as JSON.")] = False,
) -> None:
    """List places in Python source that deserve a race test. Hits never fail a build."""
    found = search(paths)
    if as_json:
        typer.echo(msgspec.json.format(msgspec.json.encode(found)))
        return
    console = make_console()
    for suspect in found.suspects:
        say(console, f"{suspect.file}:{suspect.line}: {suspect.kind} in {suspect.function}", "bold")
        say(console, one_line(suspect.source, 116), "cyan", indent=4)
        say(console, suspect.question, indent=4)
        say(console)
    for unread in found.unread:
        say(console, f"{unread.file} was not read: {unread.reason}", "yellow")
    files = counted(found.files, "file")
    if found.suspects:
        places = counted(len(found.suspects), "place")
        say(console, f"{places} to test in {files}. Answer each with loadgen.race or a scenario.")
    else:
        say(console, f"No suspects in {files}. Races in SQL, or across files, are beyond this search.")
