"""Loads what a scenario imports from its own folders, so that its asserts report and no later scenario gets it."""

import ast
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

from loadgen.installed import installed_as
from loadgen.scenario import asserts

SCENARIO_MODULE = "__scenario__"


def is_installed(file: str) -> bool:
    """Says whether the file is a library's or loadgen's, which may lie in a virtual environment beside the scenario."""
    places = (sysconfig.get_path("stdlib"), Path(__file__).parent.parent)
    return bool(installed_as(file)) or any(Path(file).is_relative_to(place) for place in places)


def start_afresh(directory: Path) -> None:
    """Forgets the last scenario's modules and its entries in sys.path, and puts this one's folder first."""
    for finder in [each for each in sys.meta_path if isinstance(each, _HelperFinder)]:
        finder.remove()
    finder = _HelperFinder(directory)
    sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    importlib.invalidate_caches()


def note_path_entries() -> None:
    """Whatever has come into sys.path since `start_afresh` is the scenario's."""
    for finder in sys.meta_path:
        if isinstance(finder, _HelperFinder):
            finder.note_path_entries()


class _HelperFinder:
    """The finder stays after the scenario file has run, since a hook or a task may import a helper much later."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path_before = set(sys.path)
        self._path_entries: set[str] = set()
        self._modules: set[str] = set()

    def note_path_entries(self) -> None:
        self._path_entries |= set(sys.path) - self._path_before

    def remove(self) -> None:
        sys.meta_path.remove(self)
        sys.path[:] = [entry for entry in sys.path if entry not in self._path_entries]
        for name in [name for name in sys.modules if name in self._modules or name.partition(".")[0] in self._modules]:
            del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not self._scenario_is_importing():
            return None
        self.note_path_entries()
        spec = PathFinder.find_spec(name, path)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if not spec or not place or not self._owns(place):
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _HelperLoader(name, place)
        elif spec.origin:
            return None  # A compiled extension cannot be loaded a second time.
        self._modules.add(name)
        return spec

    def _scenario_is_importing(self) -> bool:
        """What the program around a run imports, such as the user's tests, is not the scenario's."""
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
        return any(caller == SCENARIO_MODULE or caller in self._modules for caller in callers)

    def _owns(self, file: str) -> bool:
        folders = (self._directory, *(Path(entry).resolve() for entry in self._path_entries))
        return not is_installed(file) and any(
            Path(file).is_relative_to(folder) or Path(file).resolve().is_relative_to(folder) for folder in folders
        )


class _HelperLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Bypasses __pycache__, since the service may import the same file, and it has no listener."""
        return asserts.compile_reporting(ast.parse(self.get_data(self.path), self.path), self.path)
