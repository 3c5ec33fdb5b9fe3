"""Finds the Python files under some paths, and puts each through the rules."""

import ast
import os
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from loadgen.errors import UsageError
from loadgen.installed import is_library
from loadgen.suspects.rules import Suspect, suspects_in

_NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_LARGEST_FILE_BYTES = 2_000_000


class UnreadFile(msgspec.Struct, frozen=True):
    file: str
    reason: str


class SuspectSearch(msgspec.Struct):
    files: int = 0
    suspects: list[Suspect] = []
    unread: list[UnreadFile] = []


def search(paths: Iterable[Path]) -> SuspectSearch:
    """Searches the files. One that cannot be parsed is listed as unread, so that it is not taken to be clean."""
    found = SuspectSearch()
    for file in _files(paths):
        try:
            if file.stat().st_size > _LARGEST_FILE_BYTES:
                raise ValueError(f"over {_LARGEST_FILE_BYTES:,} bytes")
            with tokenize.open(file) as stream, warnings.catch_warnings(action="ignore"):
                source = stream.read()
                tree = ast.parse(source, file.name)
            found.suspects += suspects_in(tree, str(file), source.split("\n"))
            found.files += 1
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            found.unread.append(UnreadFile(str(file), str(error)))
    return found


def _files(paths: Iterable[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give a Python file or a folder.")
        files |= {file.absolute(): file for file in (_walk(path) if path.is_dir() else [path]) if file.is_file()}
    if not files:
        raise UsageError("There is no Python file to search. Give a .py file, or a folder that holds some.")
    return list(files.values())


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _skipped(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
        yield from (file for file in files if not is_library(str(file.absolute()), (top.absolute(),)))


def _skipped(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_environment or folder.name.startswith(".") or folder.name in _NOT_THE_USERS
