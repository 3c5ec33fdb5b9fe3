"""Finds a check that a scenario file builds and then forgets to add, which would leave the run judging nothing."""

import ast
import contextlib
import functools
import gc
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loadgen.errors import UsageError
from loadgen.scenario.helper_modules import SCENARIO_MODULE, is_installed


@dataclass(frozen=True)
class Built:
    """`places` has the file and line of the call that built the check, and of the scenario's top-level statement."""

    check: weakref.ref[object]
    kind: str
    places: tuple[tuple[str, int], ...]


_recordings: list[list[Built]] = []


def note(check: object) -> None:
    """Records that a check was built. `Check.__new__` calls this."""
    if not _recordings:
        return
    stack = list(traceback.walk_stack(sys._getframe(2)))
    tops = [entry for entry in stack if entry[0].f_globals.get("__name__") == SCENARIO_MODULE]
    places = tuple((frame.f_code.co_filename, line) for frame, line in (stack[0], *tops[-1:]))
    _recordings[-1].append(Built(weakref.ref(check), type(check).__name__, places))


@contextlib.contextmanager
def recording() -> Iterator[list[Built]]:
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def refuse(built: list[Built], added: Iterable[object], scenario_file: str) -> None:
    """Only a check that nothing can reach is refused: one kept in a name may be added under some condition."""
    used = set(map(id, added))
    unused = [each for each in built if id(each.check()) not in used]
    if not unused:
        return
    gc.collect()  # A check and its Source refer to each other.
    parse = functools.cache(lambda file: ast.parse(Path(file).read_bytes()))
    # A statement that added one check may well have built others as its parts.
    adding = {_statement(parse(f), line) for each in built if each not in unused for f, line in _own(each)}
    problems: dict[ast.stmt | None, str] = {}
    for each in unused:
        for file, line in _own(each):
            statement = _statement(parse(file), line)
            dropped = isinstance(statement, ast.Expr) and each.check() is None
            if statement not in adding and (dropped or (file == scenario_file and _unread(statement, parse(file)))):
                problems[statement] = problems.get(statement) or (
                    f"{Path(file).name}:{line}: this {each.kind} is built and never added, so it would judge nothing. "
                    "Put it inside `scenario.check(...)`."
                )
                break
    if problems:
        raise UsageError("\n".join(problems.values()))


def _own(built: Built) -> list[tuple[str, int]]:
    return [(file, line) for file, line in built.places if Path(file).is_file() and not is_installed(file)]


def _statement(tree: ast.Module, line: int) -> ast.stmt | None:
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    around = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
    return around[-1] if around else None


def _unread(statement: ast.stmt | None, tree: ast.Module) -> bool:
    """Says whether it assigns to names that the file never reads."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return all(isinstance(target, ast.Name) and target.id not in read for target in targets)
