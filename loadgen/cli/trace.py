"""`loadgen trace`."""

from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.commands.trace.command import trace_variant
from loadgen.report.trace import show_trace
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

Variant = Annotated[str | None, typer.Option(metavar="V", help="The variant to trace, if there are several.")]
Tasks = Annotated[list[str] | None, typer.Option(metavar="T", help="Trace only this task; repeatable.")]


def trace(
    target: common.Target,
    variant: Variant = None,
    task: Tasks = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
) -> None:
    """Show what each request does to Postgres, Redis and the upstream, and from which line."""
    with common.running(Options(out=out, allow_hosts=allow_host or ()), seed) as options:
        result = trace_variant(find(target), variant, task or (), options)
    common.finish(result, as_json, show_trace)
