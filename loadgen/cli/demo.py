"""`loadgen demo` and `loadgen list`."""

import os
import sys

import msgspec
import typer

from loadgen.cli import common
from loadgen.commands import demo as runner
from loadgen.report.demo import show_step
from loadgen.report.terminal import make_console, say, show_verdict
from loadgen.results.result import Result
from loadgen.runner.options import Options
from loadgen.scenario import loader
from loadgen.scenario.samples import samples
from loadgen.stores.kinds import stores_of


def demo(
    users: common.Users = None, seed: common.Seed = None, out: common.Out = None, as_json: common.Json = False
) -> None:
    """Run samples with planted bugs. Exits 0 when each variant behaves as its profile declares."""
    console = make_console()

    # Each step is shown as it ends, while standard output is still turned to standard error.
    with (
        open(os.dup(1), "w", encoding=sys.stdout.encoding) as console.file,
        common.running(Options(users=users, out=out), seed) as options,
    ):

        def show(question: str, part: Result) -> None:
            if not as_json:
                with options.progress.aside():
                    show_step(console, question, part)

        result = runner.demo(options, show)
    if as_json:
        common.finish(result, as_json)
    show_verdict(make_console(), result)
    raise typer.Exit(result.exit_code)


def list_samples(as_json: common.Json = False) -> None:
    """Name the samples and their variants."""
    scenarios = {name: loader.load(loader.find(name)) for name in samples()}
    if as_json:
        typer.echo(msgspec.json.encode({name: list(scenario.variants) for name, scenario in scenarios.items()}))
        return
    console = make_console()
    for name, scenario in scenarios.items():
        needs = [store.title for store in stores_of(scenario) if store.install]
        say(console, name + (f" (needs {' and '.join(needs)})" if needs else ""), "bold")
        width = max(map(len, scenario.variants))
        for key, variant in scenario.variants.items():
            say(console, f"{key:{width}}  {'fails ' if variant.expect_fail else 'passes'}  {variant.about}", indent=2)
