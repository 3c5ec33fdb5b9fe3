"""Puts baseline_site.py.txt into a baseline's Python processes, and reads what they imported."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from loadgen.commands.compare.revision.worktree import Worktree

_PYTHON = re.compile(r"\{python\}|(python|pypy)[\d.]*[dmt]?", re.IGNORECASE)
# This matches the options that take no value, and then at most one that does, as in -uIm.
_OPTIONS = re.compile(r"-([bBdEiIOPqRsSuvx]*)(?:([cmWX])(.*))?")


class ImportLog:
    def __init__(self, worktree: Worktree, folder: Path) -> None:
        self.folder = folder
        shutil.copyfile(Path(__file__).with_name("baseline_site.py.txt"), folder / "sitecustomize.py")
        (folder / "checkout").symlink_to(worktree.checkout)
        (folder / "tree").symlink_to(worktree.tree)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        entries = [str(self.folder), env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))]
        return {**env, "PYTHONPATH": os.pathsep.join(filter(None, entries))}

    def command(self, words: Sequence[str], env: Mapping[str, str]) -> list[str]:
        """Replaces Python's -I and -E, which would turn the log off, by an environment with the same effect."""
        start = next((index for index, word in enumerate(words) if is_python(word)), len(words))
        options = _options(words, start)
        letters = "".join(match[1] for match in options.values())
        if not {"I", "E"} & set(letters):
            return list(words)
        kept = list(words)
        for index, match in reversed(options.items()):
            rest = match[1].replace("E", "").replace("I", "s") + words[index][match.end(1) :]
            kept[index : index + 1] = [f"-{rest}"] if rest else []
        unset = [word for name in {**os.environ, **env} if name.startswith("PYTHON") for word in ("-u", name)]
        settings = [f"PYTHONPATH={self.folder}", *(["PYTHONSAFEPATH=1"] if "I" in letters else [])]
        return [*kept[:start], "env", *unset, "-u", "PYTHONUNBUFFERED", *settings, *kept[start:]]

    def by_process(self) -> dict[int, set[Path]]:
        logs = {int(log.stem): log.read_bytes().split(b"\0")[:-1] for log in self.folder.glob("*.imported")}
        return {pid: {Path(os.fsdecode(path)) for path in paths} for pid, paths in logs.items()}


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def ignores_environment(words: Sequence[str]) -> bool:
    """Says whether this Python command line leaves out PYTHONPATH or sitecustomize."""
    return any({"I", "E", "S"} & set(match[1]) for match in _options(words, 0).values())


def _options(words: Sequence[str], start: int) -> dict[int, re.Match[str]]:
    """Returns the options of the interpreter at `start`, by position. Those after its script or module are left out."""
    found, index = {}, start + 1
    while index < len(words) and words[index] != "-" and (match := _OPTIONS.fullmatch(words[index])):
        found[index] = match
        if match[2] in ("c", "m"):
            break
        index += 2 if match[2] and not match[3] else 1
    return found
