"""`loadgen burst`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer.core import TyperCommand

from loadgen.cli import common
from loadgen.commands.run.command import run_variants
from loadgen.errors import UsageError
from loadgen.onboard.curl.body import DATA_OPTIONS
from loadgen.onboard.curl.options import Option, read_options
from loadgen.onboard.curl.request import CurlRequest, build_request
from loadgen.onboard.curl.url import has_braces, names_several
from loadgen.report.terminal import make_console, say
from loadgen.runner.command_line import command_line
from loadgen.runner.options import Options
from loadgen.scenario.burst_call import PLACEHOLDER, BurstCall, FormField

_CURLS_OWN = ("-X", "--request", "-H", "--header", "-d", "--data")
_JSON_BODY = re.compile(r'\s*[{"@]|\s*\[(?![\da-fA-F]*:)')  # This must not match [::1]:8000.


class BurstCommand(TyperCommand):
    """Hands curl's options to the parser that `init` uses, in their order, which typer would lose."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ours = dict.fromkeys(ctx.help_option_names, False)
        for parameter in self.params:
            flags = [flag for flag in parameter.opts if flag.startswith("-") and flag not in _CURLS_OWN]
            ours |= dict.fromkeys(flags, not getattr(parameter, "is_flag", False))
        # Alone, --json is ours, and asks for result.json. Before a body it is curl's.
        marked = [
            "--json-body" if word == "--json" and _JSON_BODY.match(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        words, urls = [], []
        for option in read_options(marked, ours | {"--json-body": True}):
            if option.name == "url":
                urls.append(option.value or "")
            elif option.flag in ours:
                words += option.words
            else:
                theirs = option._replace(flag="--json") if option.flag == "--json-body" else option
                words += [f"--curl-word={word}" for word in theirs.words]
        return super().parse_args(ctx, [*words, "--", *urls])


def burst(
    url: Annotated[str, typer.Argument(metavar="URL", help="{round}, {user} and {unique} are filled in.")],
    users: Annotated[int, typer.Option("--users", "-n", min=1, metavar="N", help="Requests at once.")] = 1000,
    method: Annotated[
        str | None, typer.Option("-X", "--request", metavar="METHOD", help="GET, or POST with -d.")
    ] = None,
    header: Annotated[list[str] | None, typer.Option("-H", "--header", metavar="'NAME: VALUE'")] = None,
    data: Annotated[str | None, typer.Option("-d", "--data", metavar="BODY", help="The body, or @FILE.")] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="R")] = 1,
    at_most_ok: Annotated[int | None, typer.Option(min=0, metavar="N", help="Fail if more succeed in a round.")] = None,
    postgres: Annotated[str | None, typer.Option(metavar="DSN", help="The database for --counter; only read.")] = None,
    counter: Annotated[str | None, typer.Option(metavar="SQL", help="A number that each ok raises by 1.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For a whole request.")] = 30,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="Trust this certificate authority.")] = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
    processes: common.Processes = None,
    curl_word: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Send one request from many users at the same instant, with no scenario file.

    The request is written as for curl: -A, -b, -e, -F, -G, -I, -L, -T, -u, --compressed, --data-binary, --data-raw,
    --data-urlencode and --json BODY work too.
    """
    if (postgres is None) != (counter is None):
        raise UsageError("--postgres DSN and --counter SQL go together. Give both.")
    named = [("-X", method), *(("-H", each) for each in header or ()), ("-d", data)]
    given = [Option(flag, value) for flag, value in named if value is not None]
    given += read_options(curl_word or ())
    call, notes = read_call(url, given, timeout, ca)
    call = msgspec.structs.replace(call, at_most_ok=at_most_ok, postgres=postgres, counter=counter)
    for note in notes:
        say(make_console(stderr=True), note, "yellow")
    flags = [("--at-most-ok", at_most_ok), ("--postgres", postgres), ("--counter", counter), ("--ca", ca)]
    words = [word for option in given for word in option.words]
    words += [word for flag, value in flags if value is not None for word in (flag, str(value))]
    words += ["--timeout", f"{call.timeout:.15g}"]
    fleet = common.make_fleet(processes)
    with common.running(
        Options(users=users, rounds=rounds, out=out, allow_hosts=allow_host or (), fleet=fleet), seed
    ) as options:
        command = f"{command_line(['loadgen', 'burst', url, *words])} {options.flags()}"
        result = run_variants(call.source(), (), options, command)
    common.finish(result, as_json)


def read_call(url: str, given: Sequence[Option], timeout: float, ca: Path | None) -> tuple[BurstCall, list[str]]:
    """Returns the request without its checks, and notes on where it differs from what curl would send."""
    request = build_request([Option("", url), *given])
    if not any(option.name == "globoff" for option in given):
        plain = PLACEHOLDER.sub("", url)
        if names_several(plain) or has_braces(plain):
            request.notes.append("The URL is sent as it is written, as with --globoff. curl would expand its pattern.")
    _guess_json(request, given)
    if any(option.name in ("data-urlencode", "url-query") for option in given):
        request.url = _with_placeholders(request.url)
        request.body = _with_placeholders(request.body) if isinstance(request.body, str) else request.body
    authority = ca or request.ca
    call = BurstCall(
        url=request.url,
        method=request.method,
        headers=request.headers,
        body=None if request.body is None else _raw(request.body),
        fill_body=isinstance(request.body, str),
        form=[FormField(p.name, _raw(p.content), p.filename, p.type, p.path is None) for p in request.form],
        login=request.login,
        follow=request.follow,
        at_most_ok=None,
        postgres=None,
        counter=None,
        timeout=request.timeout or timeout,
        ca=str(Path(authority).absolute()) if authority else None,
    )
    return call, request.notes


def _guess_json(request: CurlRequest, given: Sequence[Option]) -> None:
    """Sends a lone -d that holds JSON as JSON, where curl would call it a form. Other options act as in curl."""
    bodies = [option.name for option in given if option.name in DATA_OPTIONS]
    if bodies != ["data"] or not isinstance(request.body, str) or not re.match(r'\s*(\[|\{\s*["}])', request.body):
        return
    if request.implied_type:
        request.headers["Content-Type"] = "application/json"
        request.notes.append("The body is sent as application/json. For a form, as curl would send, use --data-raw.")


def _with_placeholders(encoded: str) -> str:
    return re.sub("%7B(round|user|unique)%7D", r"{\1}", encoded)


def _raw(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
