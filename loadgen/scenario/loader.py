"""Finds a scenario file and runs it. Every process of a run does so for itself."""

import ast
import hashlib
import inspect
import sys
import sysconfig
import traceback
import types
from os import PathLike
from pathlib import Path

import msgspec

from loadgen.errors import UsageError, suggest
from loadgen.installed import is_library
from loadgen.scenario import asserts, helper_modules, unused_checks
from loadgen.scenario.helper_modules import SCENARIO_MODULE
from loadgen.scenario.model import Scenario
from loadgen.scenario.samples import samples


class ScenarioFile(msgspec.Struct, frozen=True):
    """Holds what another process needs to load the same scenario.

    `label` is how the user named it. The file finds `arguments` in its global ARGUMENTS.
    """

    path: str
    label: str
    arguments: str = ""


def find(target: str | PathLike[str]) -> ScenarioFile:
    """Finds a file, or else the sample of that name."""
    path, known = Path(target), samples()
    if path.is_file():
        return ScenarioFile(str(path.resolve()), str(target))
    if str(target) in known:
        return ScenarioFile(str(known[str(target)]), str(target))
    if path.is_dir():
        raise UsageError(f"{target} is a folder. Name the scenario file inside it.")
    if str(target).startswith(("http:", "https:")):
        raise UsageError("That is a URL, not a scenario file. To burst a URL, use `loadgen burst URL`.")
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"There is no scenario file {target}. Check the path, or write one with `loadgen init`.")
    raise UsageError(f"There is no scenario file or sample named {str(target)!r}. {suggest(str(target), known)}")


def is_loading() -> bool:
    """Says whether the caller is a scenario file's code, which loadgen is executing."""
    return any(frame.f_globals.get("__name__") == SCENARIO_MODULE for frame, _ in traceback.walk_stack(sys._getframe()))


def load(source: ScenarioFile) -> Scenario:
    if is_loading():
        raise UsageError('A scenario file cannot start a run. Put that call under `if __name__ == "__main__":`.')
    return load_base(source)


def load_base(source: ScenarioFile) -> Scenario:
    """Loads a scenario, even from within another scenario file. That file's paths are then relative to this one."""
    path = Path(source.path)
    with unused_checks.recording() as built:
        module = _execute(path, source.arguments)
    found = list({id(value): value for value in vars(module).values() if isinstance(value, Scenario)}.values())
    if len(found) != 1:
        raise UsageError(
            f"{source.label} defines {len(found)} scenarios. It needs exactly one at its top level: "
            '`scenario = Scenario("name", service=...)`.'
        )
    unused_checks.refuse(built, found[0].checks, str(path))
    if sys.flags.optimize:
        _refuse_stripped_helpers(module)
    if not found[0].is_loaded:
        found[0].directory, found[0].is_loaded = path.parent, True
    return found[0]


def digest(source: ScenarioFile) -> str:
    """Tells whether two hosts have the same file, whatever its line endings."""
    return hashlib.sha256(b"\n".join(Path(source.path).read_bytes().splitlines())).hexdigest()


def describe(error: BaseException, directory: Path) -> str:
    """Writes an error as `file:line: Kind: message`, at the deepest line of the user's own code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(directory)
        and not is_library(frame.filename, (directory,))
        and not Path(frame.filename).is_relative_to(Path(__file__).parent.parent)
    ]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: " if frames else ""
    if isinstance(error, AssertionError):
        return place + (str(error) or (frames[-1].line if frames else None) or "an assertion failed")
    if isinstance(error, UsageError):
        return f"{place}{error}"
    return f"{place}{type(error).__name__}: {error}".removesuffix(": ")


def _execute(path: Path, arguments: str) -> types.ModuleType:
    helper_modules.start_afresh(path.parent)
    module = sys.modules[SCENARIO_MODULE] = types.ModuleType(SCENARIO_MODULE)
    vars(module).update(__file__=str(path), ARGUMENTS=arguments)
    try:
        tree = ast.parse(path.read_bytes(), str(path))
        _refuse_locust(tree)
        exec(asserts.compile_reporting(tree, str(path)), vars(module))
    except SyntaxError as error:
        place = f"{Path(error.filename or path).name}:{error.lineno or 1}"
        raise UsageError(f"{place}: SyntaxError: {error.msg}. A scenario is Python, saved as UTF-8.") from None
    except UsageError as error:
        raise UsageError(describe(error, path.parent)) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"{describe(error, path.parent)}\nThe scenario file must run by itself; mend it.") from None
    finally:
        helper_modules.note_path_entries()
    return module


def _refuse_locust(tree: ast.Module) -> None:
    """Importing Locust would monkey-patch the coordinator, or the user's pytest."""
    for statement in tree.body:
        names = [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []
        names += [statement.module or ""] if isinstance(statement, ast.ImportFrom) else []
        if any(name.partition(".")[0] == "locust" for name in names):
            raise UsageError(
                "A scenario file must not import locust. To run a locustfile, name it in a scenario of its own: "
                'Scenario("name", service=..., load=Locustfile("locustfile.py", users=50, duration=10)).'
            )


def _refuse_stripped_helpers(module: types.ModuleType) -> None:
    """A module that was imported before the scenario has lost its asserts. The command line restarts without -O."""
    installed = [*sysconfig.get_paths().values(), str(Path(__file__).parent.parent)]
    for value in vars(module).values():
        file = getattr(inspect.getmodule(value), "__file__", None)
        if file and file != module.__file__ and not any(Path(file).is_relative_to(place) for place in installed):
            raise UsageError(f"`python -O` has removed the asserts from {file}. Run without it.")
