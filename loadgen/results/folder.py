"""Chooses where a run folder goes, writes its files and reads its result.json."""

import contextlib
import fcntl
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from loadgen.errors import UsageError, writing
from loadgen.results.result import FORMAT, Result

DEFAULT_PARENT = Path("loadgen-runs")
RESULT = "result.json"
HISTORY = "history.jsonl"
_OWN_ENTRIES = (RESULT, "report.html", "junit.xml", "summary.md", "brief.md", "variants", "captures")


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "unnamed"


def _make_unique(path: Path) -> Path:
    """Makes a new directory at `path`, or at `path-2` and so on."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            candidate = path.with_name(f"{path.name}-{number}") if number > 1 else path
            with contextlib.suppress(FileExistsError):
                candidate.mkdir()
                break
    return candidate


def _move_earlier_run(out: Path) -> None:
    present = [entry for entry in _OWN_ENTRIES if (out / entry).exists()]
    if present and RESULT not in present:
        raise UsageError(f"--out {out} holds {present[0]}, which is not from a run. Name another folder.")
    if present:
        earlier = _make_unique(out / "earlier")
        for entry in present:
            (out / entry).rename(earlier / entry)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    @classmethod
    @contextlib.contextmanager
    def claim(cls, name: str, out: Path | None) -> Iterator["RunFolder"]:
        """Gives a folder that is ours alone until the block ends.

        An earlier run in `out` moves to a folder `earlier` inside it; nothing is overwritten.
        """
        if out is None:
            out = _make_unique(DEFAULT_PARENT / f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}")
        if out.exists() and not out.is_dir():
            raise UsageError(f"--out {out} is a file. Name a folder.")
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        folder = cls(out)
        with folder.locked():
            with writing(out):
                _move_earlier_run(out)
            yield folder

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder, or refuses if another command is writing here, in this process or any other.

        The lock is the kernel's, on the directory itself: it leaves no file, and goes with its holder, even on SIGKILL.
        """
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(self.path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Closing is not enough while a process that the user's code forked has a copy.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            except BlockingIOError:
                raise UsageError(
                    f"Another loadgen command is still writing to {self.path}. Wait for it to end, or name another "
                    "folder with --out."
                ) from None
            except OSError:
                pass  # A missing folder is reported by whoever reads it, and some network file systems have no locks.
            yield

    def new_variant_folder(self, *names: str) -> Path:
        return _make_unique(self.path.joinpath("variants", *map(slug, names)))

    def relative(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def write_text(self, name: str, text: str) -> Path:
        """Writes atomically, so that a kill leaves the last whole version."""
        path = self.path / name
        partial = path.with_name(f"{path.name}.part")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_text(text, encoding="utf-8")
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path

    def read_result(self) -> Result:
        path = self.path / RESULT
        try:
            document = msgspec.json.decode(path.read_bytes())
            found = document.get("format") if isinstance(document, dict) else None
            if type(found) is not int:
                raise msgspec.DecodeError("it has no format number")
            if found != FORMAT:
                raise UsageError(f"{path} has format {found}, and this loadgen reads format {FORMAT}. Upgrade loadgen.")
            return msgspec.convert(document, Result)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Name a folder that a run wrote.") from None
        except msgspec.DecodeError as error:
            raise UsageError(f"{path} is damaged: {error}. Restore it, or repeat the run.") from None
