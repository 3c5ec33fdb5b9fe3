"""The commands. Only the module of the one that runs is imported."""

import importlib
from typing import Annotated

import typer

# Each is the name of a module in this package and of a function there, except that `list` is in `demo`.
COMMANDS = (
    "demo", "list", "explore", "run", "burst", "init", "doctor", "suspects", "compare", "diff", "profile", "trace",
    "report", "capacity", "worker",
)  # fmt: skip


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # It is slow to import, and only this needs it.

        typer.echo(f"loadgen {version('loadgen')}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def make_app(wanted: str = "") -> typer.Typer:
    """Builds the app with only the `wanted` command, or with all of them if none has that name."""
    app = typer.Typer(
        help="Burst a service, check its invariants, and name the lock that costs throughput.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_any_command)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        file, function = ("demo", "list_samples") if name == "list" else (name, name)
        module = importlib.import_module(f"loadgen.cli.{file}")
        # A module may bring its own parser, such as BurstCommand.
        app.command(name, cls=getattr(module, f"{name.title()}Command", None))(getattr(module, function))
    return app
