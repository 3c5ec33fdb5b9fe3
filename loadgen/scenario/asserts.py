"""Reports each `assert` of a scenario that holds. That is evidence, and Python itself leaves no trace of it."""

import ast
import builtins
from collections.abc import Callable

# A built-in name, so that it needs no import, and a helper module's own names stay as they were written.
_HOOK = "__loadgen_assert_held__"


def on_each_that_holds(listener: Callable[[], None]) -> None:
    """There is one listener in a process."""
    setattr(builtins, _HOOK, listener)


def reporting(tree: ast.Module) -> ast.Module:
    """The same code, with a call to the listener after each assert."""
    if not hasattr(builtins, _HOOK):
        on_each_that_holds(lambda: None)
    return ast.fix_missing_locations(_AddCalls().visit(tree))  # type: ignore[no-any-return]


class _AddCalls(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        return [node, ast.copy_location(ast.Expr(ast.Call(ast.Name(_HOOK, ast.Load()), [], [])), node)]
