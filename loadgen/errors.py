"""Exit codes, and the errors that end a command with a message instead of a traceback."""

import contextlib
import difflib
import errno
import traceback
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    PASS = 0
    FAIL = 1
    USAGE = 2
    INCONCLUSIVE = 3
    STAGE = 4
    INTERRUPTED = 130


class LoadgenError(Exception):
    """The message names the cause and the remedy."""

    exit_code: ExitCode


class UsageError(LoadgenError):
    """The call or the scenario is wrong."""

    exit_code = ExitCode.USAGE


class StageError(LoadgenError):
    """The service, a store, a load process or the run folder could not be set up, or a store has died."""

    exit_code = ExitCode.STAGE


class InternalError(LoadgenError):
    """loadgen itself has failed. That proves nothing about the service, so it must never look like a fail."""

    exit_code = ExitCode.STAGE


def describe_crash(error: BaseException) -> str:
    """Names an unexpected exception, and the last line of ours that it passed."""
    package, frames = Path(__file__).parent, traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(package)]
    place = f" at {Path(ours[-1].filename).relative_to(package.parent)}:{ours[-1].lineno}" if ours else ""
    said = ": ".join([type(error).__name__, *str(error).splitlines()[:1]]).removesuffix(".")
    return f"An unexpected error{place} ended the command: {said}. It is no verdict on the service."


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failed write into a message."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "The disk is full: free some space, or choose" if full else "Choose"
        raise StageError(
            f"Cannot write {path}: {error.strerror}. {remedy} another place (--out for the run folder, "
            "TMPDIR for scratch files)."
        ) from None


def suggest(name: str, known: Iterable[str], most: int = 100) -> str:
    """The remedy for a mistyped name: the nearest one, then up to `most` of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    listed = ", ".join(choices[:most]) + (f" and {len(choices) - most:,} more" if len(choices) > most else "")
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {listed}."
