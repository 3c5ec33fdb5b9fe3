"""Tells the names in a cache key or an upstream path from the user's values in it.

Their form cannot: `user:ann` looks just like `stats:daily`. But a name is written in the service's source.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from loadgen.installed import is_library

_SOURCE = re.compile(r"\.(py|[cm]?[jt]s|go|rb|java|kt|scala|rs|php|cs|exs?|lua)$")
_NOT_THE_SERVICE = {"node_modules", "site-packages", "vendor", "tests", "__pycache__"}
_MOST_FOLDERS, _MOST_FILES, _MOST_CHARACTERS = 2_000, 2_000, 200_000
_WORD = re.compile(r"[A-Za-z_][\w.-]*")
_SEGMENT = re.compile(r"[^:/|{}]+")
_PLAIN = re.compile(r"[a-z_-]+|v[0-9]")
# No value begins with so long a name by chance, so this needs no mark after it.
_LONG_NAME = 16
_LONGEST_NAME = 80


class Names:
    """Knows the words in the source under `roots`. Files `left_out`, such as the scenario, hold the users' values."""

    def __init__(self, roots: Iterable[Path] = (), left_out: Iterable[Path] = ()) -> None:
        self._roots = list(dict.fromkeys(root.resolve() for root in roots))
        self._left_out = {str(file.resolve()) for file in left_out}
        self._of_file = functools.cache(_words_in)

    def key(self, key: str, files: Sequence[str] = ()) -> str:
        """Puts a ? for each value. `files` are further source, such as that of the library which sent it."""
        known = [self._words, *map(self._of_file, set(files))]
        return _SEGMENT.sub(lambda segment: _name_in(segment[0], known), key)

    def path(self, path: str, files: Sequence[str] = ()) -> str:
        """A path begins with the kind of thing that is asked for, so a plain word there stays in any case."""
        first, slash, rest = path.removeprefix("/").partition("/")
        return f"/{first if _PLAIN.fullmatch(first) else self.key(first, files)}{slash}{self.key(rest, files)}"

    def knows(self, text: str) -> bool:
        """Says whether any of a key or a path is in the source. If none is, the source may be elsewhere."""
        return _WORD.search(self.key(text)) is not None

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        files = (file for root in self._roots for file in _source_files(root) if file not in self._left_out)
        return frozenset().union(*map(_words_in, itertools.islice(files, _MOST_FILES)))


def _name_in(segment: str, known: Sequence[frozenset[str]]) -> str:
    """Returns the segment if it is a name, or else the name that it begins with, as in `likes_17`."""
    if any(segment in words for words in known):
        return segment
    for end in range(min(len(segment) - 1, _LONGEST_NAME), 1, -1):
        if (segment[end - 1] in "._-" or end >= _LONG_NAME) and any(segment[:end] in words for words in known):
            return f"{segment[:end]}?"
    return "?"


def _source_files(root: Path) -> Iterator[str]:
    for folder, folders, files in itertools.islice(os.walk(root), _MOST_FOLDERS):
        folders[:] = sorted(name for name in folders if name not in _NOT_THE_SERVICE and not name.startswith("."))
        sources = (os.path.join(folder, name) for name in sorted(files) if _SOURCE.search(name))
        yield from (file for file in sources if not is_library(file, (root,)))


def _words_in(file: str) -> frozenset[str]:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return frozenset()
    with open(file, encoding="utf-8", errors="replace") as source:
        return frozenset(_WORD.findall(source.read(_MOST_CHARACTERS)))
