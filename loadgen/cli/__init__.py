"""The command line only parses arguments and prints results.

It imports nothing slow until `main` has taken charge of Ctrl-C.
"""

import contextlib
import gc
import os
import sys

from loadgen import interrupts


def main() -> None:
    interrupts.exit_at_once()
    if sys.flags.optimize:
        _restart_with_asserts()
    try:
        try:
            _run()
        finally:
            if not interrupts.happened():
                interrupts.exit_at_once()
    finally:
        # Whatever an interrupted library or scenario raised in place of KeyboardInterrupt is of no interest.
        if interrupts.happened():
            interrupts.ignore()
            sys.exit(interrupts.EXIT_CODE)


def _run() -> None:
    """Exit code 1 says that a violation was proven, so nothing else may end with it."""
    from loadgen.errors import ExitCode, LoadgenError, describe_crash

    try:
        gc.disable()  # What is imported stays for good, so no collection needs to walk it, not even at exit.
        from loadgen.cli.commands import make_app

        app = make_app(*sys.argv[1:2])
        gc.freeze()
        gc.enable()
        interrupts.end_in_order()
        app(prog_name="loadgen")
    except LoadgenError as error:
        _complain(str(error))
        sys.exit(error.exit_code)
    except SystemExit as leaving:
        # Typer and Rich exit with 1 when the reader of our output has gone.
        if isinstance(leaving.__context__, BrokenPipeError):
            sys.exit(ExitCode.STAGE)
        raise
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        _complain(describe_crash(error))
        sys.exit(ExitCode.STAGE)


def _complain(message: str) -> None:
    """The exit code must stand even if the message cannot be printed."""
    with contextlib.suppress(Exception, SystemExit):
        from loadgen.redaction.credentials import mask_by_shape
        from loadgen.report.terminal import make_console, say

        if not interrupts.happened():
            say(make_console(stderr=True), f"loadgen: {mask_by_shape(message)}")


def _restart_with_asserts() -> None:
    """Restarts without `python -O`, under which every assert in a module that the scenario imports would pass."""
    os.environ.pop("PYTHONOPTIMIZE", None)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "loadgen", *sys.argv[1:]])
