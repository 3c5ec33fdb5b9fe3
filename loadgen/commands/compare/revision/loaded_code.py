"""Finds out which code a baseline ran. One that quietly ran the current code would pass any regression."""

import contextlib
import filecmp
import importlib.metadata
import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil

from loadgen.commands.compare.revision.import_log import ImportLog, ignores_environment, is_python
from loadgen.commands.compare.revision.worktree import Worktree, is_code

# A Python process that is older than this has had time to start its import log.
_STARTING_S = 5.0
_SHELLS = {"sh", "bash", "dash", "zsh"}
_SOURCE_FOLDERS = {"src", "lib"}
_FROM_ITS_FOLDER = 'Make the service find its code from its working folder, as with env={"PYTHONPATH": "src"}.'
_NAME_THE_SOURCE = (
    'If it runs an installed copy, name its source, as with env={"PYTHONPATH": "src"}, or install it with '
    "`pip install -e`. If it runs a built program or an image, build that with Service(setup=...)."
)


class LoadedCode:
    """Collects the evidence of which files a baseline loaded.

    Python's imports are logged. For other languages there are the processes' files, and the files' access times.
    """

    def __init__(self, worktree: Worktree, imports: ImportLog, cwd: Path) -> None:
        self._worktree, self._imports, self._cwd = worktree, imports, cwd
        self._pids: set[int] = set()
        self._pythons: dict[int, str] = {}
        self._used: set[Path] = set()
        self._files = [path for path in worktree.tree.rglob("*") if path.is_file() and not path.is_symlink()]
        for path in self._files:
            # Even under relatime, a read renews an access time that is this old.
            os.utime(path, ns=(0, path.stat().st_mtime_ns))

    def note_processes(self, processes: Iterable[psutil.Process]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                self._pids.add(process.pid)
                program, words, cwd = process.exe(), process.cmdline(), Path(process.cwd())
                if is_python(program):
                    if ignores_environment(words) or time.time() - process.create_time() > _STARTING_S:
                        self._pythons[process.pid] = " ".join(words)
                elif self._worktree.is_own(cwd):
                    self._used.add(cwd)
                maps = process.memory_maps() if hasattr(process, "memory_maps") else []  # macOS has none.
                paths = (cwd / word for word in (program, *words, *(each.path for each in maps)))
                self._used |= {path.resolve() for path in paths if os.path.isfile(path) and is_code(path)}

    def require_old_code(self) -> None:
        worktree, logs = self._worktree, self._imports.by_process()
        imported = {path.resolve() for path in set().union(*logs.values())}
        for path in sorted(filter(worktree.is_own, imported | self._used)):
            if self._may_differ(path):
                raise worktree.cannot_run(f"the service loaded the current {path}", _FROM_ITS_FOLDER)
        if hidden := next((words for pid, words in self._pythons.items() if pid not in logs), None):
            raise worktree.cannot_run(
                f"what `{hidden[:200]}` imports cannot be seen, since it ignores or replaces PYTHONPATH",
                "Start it without -I, -E and -S, and let scripts add to PYTHONPATH instead of setting it.",
            )
        # What a migration or a setup command imported says nothing for the service.
        served = {path.resolve() for path in set().union(*(logs.get(pid, ()) for pid in self._pids))} | self._used
        copies = dict(self._installed_copies(served))
        if package := next((name for name, current in copies.items() if current), None):
            cause = f"the service loaded {package}, which was installed from the working tree"
            raise worktree.cannot_run(cause, _NAME_THE_SOURCE)
        read = [path for path in self._files if path not in imported and _was_read(path)]
        self._require_no_fixed_path(read)
        own = [path for path in (*served, *read) if path.is_relative_to(worktree.tree) and not _is_shell_script(path)]
        # Where no code has changed, the service may well be an installed program with settings of the project's.
        code_changed = any(is_code(path) and not _is_shell_script(path) for path in worktree.changed)
        if not (copies or any(is_code(path) or not code_changed for path in own)):
            raise worktree.cannot_run("the service loaded no file of it, as far as can be seen", _NAME_THE_SOURCE)

    def _may_differ(self, path: Path) -> bool:
        """Says whether loading this file of the working tree may have changed what the baseline did.

        An unchanged module may read a changed template beside it, and what other languages load next is unseen.
        """
        old, changed = self._worktree.at_revision(path), self._worktree.changed
        if path.is_file() and not (old.is_file() and filecmp.cmp(path, old, shallow=False)):
            return True
        return any(path.suffix != ".py" or each.is_relative_to(path.parent) for each in changed)

    def _require_no_fixed_path(self, read: list[Path]) -> None:
        worktree = self._worktree
        for path in filter(is_code, read if worktree.changed else ()):
            if path.suffix == ".py" or _is_shell_script(path):
                continue  # What these lead to is seen directly.
            if os.fsencode(f"{worktree.checkout}/") in path.read_bytes():
                cause = f"its {path.relative_to(worktree.tree)} names {worktree.checkout}, where the current code is"
                raise worktree.cannot_run(cause, "Compare against a revision in which that path is relative.")

    def _installed_copies(self, served: set[Path]) -> Iterator[tuple[str, bool]]:
        """Yields the project's packages that came from site-packages, and whether each may be the current code."""
        worktree = self._worktree
        sites = {folder for path in served for folder in path.parents if folder.name == "site-packages"}
        for site in (site for site in sites if not site.is_relative_to(worktree.tree)):
            modules = {path.relative_to(site) for path in served if path.is_relative_to(site)}
            for package in importlib.metadata.distributions(path=[str(site)]):
                # pip leaves a package's origin beside it.
                origin = json.loads(package.read_text("direct_url.json") or "{}")
                if "dir_info" in origin and not origin["dir_info"].get("editable"):
                    source = Path(unquote(urlsplit(origin["url"]).path)).resolve()
                    files = modules & set(map(Path, package.files or ()))
                    if files and (worktree.is_own(source) or source.is_relative_to(worktree.tree)):
                        modules -= files
                        yield package.name, worktree.is_own(source)
            yield from ((name, True) for name in self._same_named_packages(site, modules, served))

    def _same_named_packages(self, site: Path, modules: set[Path], served: set[Path]) -> Iterator[str]:
        """Yields installed packages that have the files of a changed one. A wheel does not say where it is from."""
        worktree = self._worktree
        tops = {module.parts[0] for module in modules}
        changed = {each for path in worktree.changed for each in (path, *path.parents) if each.name in tops}
        for package in filter(worktree.is_own, changed):
            root = package.parent
            if (root / "__init__.py").exists() or any(
                path.is_relative_to(worktree.at_revision(package)) for path in served
            ):
                continue
            usual = root in (worktree.checkout, self._cwd) or root.name in _SOURCE_FOLDERS
            for module in modules:
                if module.parts[0] != package.name or not (source := root / module).is_file():
                    continue
                if usual or (source.stat().st_size and filecmp.cmp(source, site / module, shallow=False)):
                    yield package.stem


def _was_read(path: Path) -> bool:
    return path.exists() and path.stat().st_atime_ns > 0


def _is_shell_script(path: Path) -> bool:
    """A shell script only starts a program, so it is no sign of where that program comes from."""
    if path.suffix or not path.is_file():
        return path.suffix == ".sh"
    with path.open("rb") as file:
        first = os.fsdecode(file.readline(200))
    return first.startswith("#!") and not _SHELLS.isdisjoint(map(os.path.basename, first.split()))
