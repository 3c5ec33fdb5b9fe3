"""The command line only parses arguments and prints results.

It imports nothing slow until `main` has taken charge of Ctrl-C.
"""

import gc
import os
import sys

from loadgen import interrupts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typer import Typer


def main() -> None:
    interrupts.exit_at_once()
    if sys.flags.optimize:
        _restart_with_asserts()
    gc.disable()  # What is imported stays for good, so no collection needs to walk it, not even at exit.
    from loadgen.cli.commands import make_app

    app = make_app(*sys.argv[1:2])
    gc.freeze()
    gc.enable()
    try:
        try:
            interrupts.end_in_order()
            _run(app)
        finally:
            if not interrupts.happened():
                interrupts.exit_at_once()
    finally:
        # Whatever an interrupted library or scenario raised in place of KeyboardInterrupt is of no interest.
        if interrupts.happened():
            interrupts.ignore()
            sys.exit(interrupts.EXIT_CODE)


def _run(app: "Typer") -> None:
    from loadgen.errors import LoadgenError

    try:
        app(prog_name="loadgen")
    except LoadgenError as error:
        from loadgen.redaction.credentials import mask_by_shape
        from loadgen.report.terminal import make_console, say

        if not interrupts.happened():
            say(make_console(stderr=True), f"loadgen: {mask_by_shape(str(error))}")
        sys.exit(error.exit_code)


def _restart_with_asserts() -> None:
    """Restarts without `python -O`, under which every assert in a module that the scenario imports would pass."""
    os.environ.pop("PYTHONOPTIMIZE", None)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "loadgen", *sys.argv[1:]])
