"""`loadgen init`."""

import contextlib
import importlib
import itertools
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer
from typer.core import TyperCommand

from loadgen.cli import client_command
from loadgen.errors import UsageError
from loadgen.machine.hosts import is_loopback
from loadgen.onboard import shell
from loadgen.onboard.curl.request import LONGEST_COMMAND, CurlRequest, parse_curl
from loadgen.onboard.curl.url import checked_url
from loadgen.onboard.draft.from_curl import draft
from loadgen.onboard.draft.service import Preparation
from loadgen.onboard.draft.source import Draft
from loadgen.report.terminal import make_console, say


class InitCommand(TyperCommand):
    """Sets the client's command aside, since Typer would take the first word after `--` for FILE."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_file = args[-2:-1] == ["--"] and args[-1].endswith(".py") and not os.access(args[-1], os.X_OK)
        return super().parse_args(ctx, args if is_file else client_command.set_aside(ctx, args))


def init(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The scenario to write.")] = Path("scenario.py"),
    service: Annotated[
        str | None,
        typer.Option(
            "--service",
            "--url",
            metavar="COMMAND|URL",
            help="A command with {port}. By default ./Procfile, or the request's host.",
        ),
    ] = None,
    curl: Annotated[
        str | None, typer.Option(metavar="TEXT|FILE", help="The request as a curl command. By default standard input.")
    ] = None,
    har: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a load from a visit that a browser saved.")
    ] = None,
    har_host: Annotated[
        str | None, typer.Option(metavar="HOST", help="Which of the HAR file's hosts is the service.")
    ] = None,
    procfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start the processes in this file. By default ./Procfile.")
    ] = None,
    env_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Their variables. By default the .env beside the Procfile.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite FILE.")] = False,
    migrate: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Makes the tables in the private Postgres, once.")
    ] = None,
    setup: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COMMAND|FILE", help="A command to run before the service starts, or a schema or dump for Postgres."
        ),
    ] = None,
) -> None:
    """Write a first scenario from a pasted curl command, a HAR file, or what `-- COMMAND` sends to {url}."""
    client = client_command.given(context)
    if (curl is not None) + (har is not None) + (client is not None) > 1:
        raise UsageError("Give one of --curl, --har and -- COMMAND: each is a source of requests.")
    if har_host and not har:
        raise UsageError("--har-host chooses among the hosts of a HAR file. Add --har FILE.")
    if file.suffix.lower() == ".har":
        raise UsageError(f"FILE is the scenario to write. Give the HAR file as --har {file}.")
    if file.suffix != ".py":
        raise UsageError("FILE is the scenario to write, and ends in .py. Give the service as --service COMMAND|URL.")
    if os.path.lexists(file) and not force:
        raise UsageError(f"{file} exists. Name another file, or add --force to overwrite it.")
    procfile = _procfile(procfile, env_file, service)
    service = "Procfile" if procfile else service  # It stands for a command, whose place the Procfile's take.
    name = Path.cwd().name if file.stem == "scenario" else file.stem
    cwd = Path(os.path.relpath(Path.cwd(), file.parent.resolve()))
    name, preparation = name or "scenario", _preparation(setup or [], migrate, procfile, env_file)
    if har is not None or client is not None:
        from loadgen.onboard.draft.from_recording import from_client, from_har  # These are slow to import.

        if har is not None:
            result = from_har(name, har, har_host, service, cwd, preparation)
        else:
            result = from_client(name, client or [], file.parent, service, cwd, preparation)
    else:
        result = draft(name, _request(_pasted(curl), service), service, cwd, preparation)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(result.source)
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}. Name another file.") from None
    _show(result, file)


def _procfile(given: Path | None, env_file: Path | None, service: str | None) -> Path | None:
    if given and service:
        raise UsageError("Give one of --service and --procfile: each says how to start the service.")
    procfile = given or (Path("Procfile") if service is None and os.path.isfile("Procfile") else None)
    if env_file and not procfile:
        raise UsageError("--env-file goes with a Procfile. Add --procfile FILE, or write env_file= in the Service.")
    return procfile


def _preparation(setup: list[str], migrate: str | None, procfile: Path | None, env_file: Path | None) -> Preparation:
    dumps = [each for each in setup if _is_dump(each)]
    commands = [each for each in setup if each not in dumps]
    if len(dumps) > 1:
        raise UsageError("--setup takes one schema or dump file. Join them into one.")
    if dumps and not os.path.isfile(dumps[0]):
        raise UsageError(f"--setup: there is no file {dumps[0]}. Check the path.")
    dump, command = dumps[0] if dumps else None, " && ".join(commands) or None
    return Preparation(dump=dump, migrate=migrate, setup=command, procfile=procfile, env_file=env_file)


def _is_dump(text: str) -> bool:
    if re.fullmatch(r"\S+\.(sql|gz|dump|pgdump|backup|tar)", text, re.IGNORECASE):
        return True
    if not os.path.isfile(text):
        return False
    if not os.access(text, os.X_OK) and text.endswith((".sh", ".py", ".js", ".rb")):
        raise UsageError(f"--setup: {text} is not executable. Put the program that runs it first, as in 'sh {text}'.")
    return text.lower().endswith(".sql") or not os.access(text, os.X_OK)


def _request(pasted: str, service: str | None) -> CurlRequest:
    if pasted.strip():
        return parse_curl(pasted)
    if service is None:
        raise UsageError("Give a curl command, on standard input or with --curl, or a --service to send GET to.")
    return CurlRequest("GET", checked_url(service if re.match("https?://", service) else "localhost"))


def _pasted(curl: str | None) -> str:
    from_input = curl in (None, "-")
    if from_input and sys.stdin.isatty():
        return _prompt()
    if curl and not from_input and not os.path.isfile(curl):
        if not re.search(r"\s", curl):
            raise UsageError("--curl is neither a file nor a curl command. Check the path, or quote the whole command.")
        return curl
    try:
        with open(0 if from_input else str(curl), encoding="utf-8-sig") as stream:
            return stream.read(LONGEST_COMMAND + 1)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"The curl command cannot be read ({error}). Save it as UTF-8 text.") from None


def _prompt() -> str:
    # A terminal by itself cuts a line at 1,024 or 4,096 bytes, and a Cookie header is often longer.
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")
    say(make_console(stderr=True), "Paste a curl command and press Enter, or only Enter for a plain GET:")
    text = ""
    with contextlib.suppress(EOFError):
        while True:
            text += input() + "\n"
            with contextlib.suppress(shell.Unfinished):
                shell.split(text)
                break
    return text


def _show(result: Draft, file: Path) -> None:
    console = make_console()
    say(console, f"Wrote {file}.", "bold")
    for note in result.notes:
        say(console, note, "yellow")
    say(console, "Next:")
    steps = itertools.count(1)
    if result.variables:
        say(console, f"{next(steps)}. Set these in the environment, which keeps their values out of the file:")
        width = max(map(len, result.variables))
        for name, holds in result.variables.items():
            say(console, f"{name:{width}}  {holds}", indent=5)
    host = urlsplit(result.url or "").hostname
    allow = ["--allow-host", host] if host and not is_loopback(host) else []
    condition = f", if {host} is yours to test" if allow else f", with the service up at {result.url}" if host else ""
    say(console, f"{next(steps)}. Run it{condition}. {result.load}:")
    say(console, shlex.join(["loadgen", "run", str(file), *allow]), "cyan", indent=5)
    is_ready = re.search(r"^ +(postgres|redis|upstreams?)=", result.source, re.MULTILINE) and not result.url
    how = "through its stores" if is_ready else "once Service has a command, with {postgres} or {redis} in its env"
    say(console, f"{next(steps)}. Search for races {how}. This needs no check:")
    say(console, shlex.join(["loadgen", "explore", str(file)]), "cyan", indent=5)
    say(console, f"{next(steps)}. Add a check, as the end of the file shows. Until then a run fails only on errors.")
