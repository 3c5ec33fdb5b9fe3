"""Rewrites a scenario's code so that each `assert` that holds is reported, and one that cannot fail is refused.

An assert that holds is evidence, and Python itself leaves no trace of it.
"""

import ast
import builtins
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, CoroutineType
from typing import Any

from loadgen.errors import UsageError

# These go among the built-in names, so they need no import, and a helper module's own names stay as they are.
_HOOK = "__loadgen_assert_held__"
_AWAITED = "__loadgen_awaited__"


def on_each_that_holds(listener: Callable[[], object]) -> None:
    """Sets the listener that is called after each assert that holds. A process has only one."""
    setattr(builtins, _HOOK, listener)


@contextlib.contextmanager
def listening(listener: Callable[[], object]) -> Iterator[None]:
    earlier = getattr(builtins, _HOOK, lambda: None)
    on_each_that_holds(listener)
    try:
        yield
    finally:
        on_each_that_holds(earlier)


def reports(code: CodeType) -> bool:
    """Says whether this function's own body has an assert that would be reported."""
    return _HOOK in code.co_names


def compile_reporting(tree: ast.Module, path: str) -> CodeType:
    """Compiles the code with a call to the listener after each assert. It keeps its asserts under `python -O`."""
    if not hasattr(builtins, _HOOK):
        on_each_that_holds(lambda: None)
    setattr(builtins, _AWAITED, _refuse_coroutine)
    tree = ast.fix_missing_locations(_AddCalls(Path(path).name).visit(tree))
    return compile(tree, path, "exec", dont_inherit=True, optimize=0)


def never_awaited(name: str) -> str:
    return f"{name}() was never awaited, so it did not run; put `await` before it"


def _refuse_coroutine(value: Any) -> Any:
    if type(value) is not CoroutineType:
        return value
    value.close()
    raise UsageError(f"{never_awaited(value.__qualname__)}, or in a task call a plain `def`")


class _AddCalls(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        if isinstance(node.test, ast.Tuple) and node.test.elts:
            raise UsageError(
                f"{self._file}:{node.lineno}: this asserts a tuple, which is always true. "
                'Drop the outer brackets: `assert condition, "why"`.'
            )
        if isinstance(node.test, ast.GeneratorExp):
            raise UsageError(
                f"{self._file}:{node.lineno}: this asserts a generator, which is always true. Write `assert all(...)`."
            )
        if isinstance(node.test, ast.Constant) and not node.test.value:
            return [node]  # `assert False` is a way to raise, and never holds.
        node.test = _guard(node.test)
        return [node, ast.copy_location(ast.Expr(ast.Call(ast.Name(_HOOK, ast.Load()), [], [])), node)]

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        if isinstance(node.value, ast.Call):
            node.value = _guard(node.value)
        return node


def _guard(node: ast.expr) -> ast.expr:
    """A coroutine is true, and unequal to everything, so this checks each operand that could be one."""
    if isinstance(node, ast.Call | ast.Name):
        return ast.copy_location(ast.Call(ast.Name(_AWAITED, ast.Load()), [node], []), node)
    if isinstance(node, ast.BoolOp):
        node.values = list(map(_guard, node.values))
    elif isinstance(node, ast.UnaryOp):
        node.operand = _guard(node.operand)
    elif isinstance(node, ast.Compare):
        node.left, node.comparators = _guard(node.left), list(map(_guard, node.comparators))
    return node
