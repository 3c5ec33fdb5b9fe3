"""Applies the three rules in one walk of each function, in the order that it runs."""

import ast
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from loadgen.suspects.scope import Module, Scope

Kind = Literal["read-await-write", "check-then-set", "lock-across-await"]

_LOOKUPS = {"get", "exists", "hget", "hexists", "sismember"}
_WRITES = {"add", "append", "decr", "decrby", "hset", "incr", "incrby", "remove", "sadd", "set", "setex", "update"}
# These read and write in one step, so they leave no earlier read to go stale.
_SETTLES = {"clear", "discard", "pop", "setdefault"}
_BEFORE_SHARING = {"__init__", "__post_init__", "__aenter__", "__aexit__"}
_DEEPEST_HELPER = 2


class Suspect(msgspec.Struct, frozen=True):
    kind: Kind
    file: str
    line: int
    function: str
    subject: str
    question: str
    source: str


def suspects_in(tree: ast.Module, file: str, lines: list[str]) -> list[Suspect]:
    walks = [_Walk(scope) for scope in Module(tree).scopes.values() if scope.function.name not in _BEFORE_SHARING]
    # A helper that is only seen called from a coroutine, or under a lock, has no other caller running beside it.
    called_safely = {name for walk in walks for name in walk.called_safely} - {
        name for walk in walks for name in walk.called_unsafely
    }
    found = [
        Suspect(kind, file, line, walk.name, subject, question, lines[line - 1].strip())
        for walk in walks
        for (kind, subject), (line, question) in walk.hits.items()
        if kind != "check-then-set" or walk.name not in called_safely
    ]
    return sorted(found, key=lambda suspect: suspect.line)


class _Read(NamedTuple):
    line: int
    is_lookup: bool
    await_line: int = 0


class _Lock(NamedTuple):
    name: str
    line: int
    blocks_thread: bool


_Reads = dict[str, _Read]


class _Walk(ast.NodeVisitor):
    """Carries the shared places that have been read and not yet written. A path that returns carries nothing on."""

    def __init__(self, scope: Scope) -> None:
        self.name = scope.name
        self.hits: dict[tuple[Kind, str], tuple[int, str]] = {}
        self.called_safely: set[str] = set()
        self.called_unsafely: set[str] = set()
        self._is_async = isinstance(scope.function, ast.AsyncFunctionDef)
        self._scopes = [scope]
        self._call_line = 0
        self._reads: _Reads = {}
        self._returned: list[_Reads] = []
        self._locks: list[_Lock] = []
        self._guards = 0
        self._testing = False
        self._expects_key_error = False
        self._all(scope.function.body)

    def _line(self, node: ast.stmt | ast.expr) -> int:
        return self._call_line or node.lineno

    def _read(self, node: ast.expr, *, is_lookup: bool = False) -> None:
        if (place := self._scopes[-1].place(node)) is None:
            return
        earlier = self._reads.get(place)
        if self._guards or self._locks:
            self._reads.pop(place, None)
        # Testing a value again after the await is the cure; merely using it again is not.
        elif earlier is None or (self._testing if earlier.await_line else is_lookup):
            self._reads[place] = _Read(self._line(node), is_lookup or bool(earlier and earlier.is_lookup))

    def _write(self, node: ast.expr, *, is_entry: bool) -> None:
        place = self._scopes[-1].place(node)
        if place is None or (read := self._reads.pop(place, None)) is None:
            return
        if read.await_line:
            question = (
                f"{place} is read on line {read.line} and written on line {self._line(node)}, across the await on "
                f"line {read.await_line}. What if another task gets there in between?"
            )
            self.hits.setdefault(("read-await-write", place), (read.line, question))
        elif is_entry and read.is_lookup and not self._is_async and not self._call_line:
            question = (
                f"{place} is checked on line {read.line} and set on line {node.lineno}, with no lock around both. "
                "What if two threads pass the check together?"
            )
            self.hits.setdefault(("check-then-set", place), (read.line, question))

    def _suspend(self, node: ast.stmt | ast.expr, awaited: ast.expr) -> None:
        line = self._line(node)
        self._reads = {place: read._replace(await_line=read.await_line or line) for place, read in self._reads.items()}
        for lock in self._locks:
            what = ast.unparse(awaited.func if isinstance(awaited, ast.Call) else awaited)
            risk = (
                "A second task that wants it blocks the whole event loop. Can there be one?"
                if lock.blocks_thread
                else "Must every other caller queue behind that?"
            )
            question = f"{lock.name} is held while line {line} awaits {what}. {risk}"
            self.hits.setdefault(("lock-across-await", lock.name), (lock.line, question))

    def _all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _either(self, branches: Iterable[Iterable[ast.AST | None]]) -> None:
        before, locks, ends = self._reads, self._locks, []
        for branch in branches:
            self._reads, self._locks = dict(before), locks
            self._all(branch)
            ends.append(self._reads)
        self._reads = _joined(ends)

    def _skip(self, node: ast.AST) -> None:
        """A nested function is walked as a scope of its own."""

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _skip

    def _access(self, node: ast.Name | ast.Attribute | ast.Subscript) -> None:
        self._indices(node)
        is_entry = isinstance(node, ast.Subscript)
        if isinstance(node.ctx, ast.Load):
            self._read(node, is_lookup=is_entry and (self._expects_key_error or self._testing))
        else:
            self._write(node, is_entry=is_entry)

    def _indices(self, node: ast.expr) -> None:
        while isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node, ast.Subscript):
                self.visit(node.slice)
            node = node.value
        if not isinstance(node, ast.Name):
            self.visit(node)

    visit_Name = visit_Attribute = visit_Subscript = _access

    def visit_Assign(self, node: ast.Assign) -> None:
        self._all([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._all([node.value, node.target] if node.value else [])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if any(isinstance(inner, ast.Await) for inner in ast.walk(node.value)):
            self._read(node.target)  # `total += await f()` loads total first.
        self._all([node.value, node.target])

    def visit_Compare(self, node: ast.Compare) -> None:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            self._read(node.comparators[0], is_lookup=True)

    def visit_Call(self, node: ast.Call) -> None:
        self._all([*node.args, *node.keywords])
        if helper := self._scopes[-1].helper(node):
            if isinstance(helper.function, ast.FunctionDef):
                self._inline(helper, node)
        elif isinstance(node.func, ast.Attribute):
            self._method(node, node.func.value, node.func.attr)

    def _method(self, call: ast.Call, target: ast.expr, name: str) -> None:
        self._indices(target)
        scope = self._scopes[-1]
        if name == "acquire" and scope.is_lock(target):
            self._locks = [*self._locks, _Lock(ast.unparse(target), self._line(call), blocks_thread=True)]
        elif name == "release":
            self._locks = [lock for lock in self._locks if lock.name != ast.unparse(target)]
        elif name in _WRITES and call.args:
            self._write(target, is_entry=True)
        elif name in _SETTLES:
            self._reads.pop(scope.place(target) or "", None)
        elif name in _LOOKUPS or self._testing:
            self._read(target, is_lookup=name in _LOOKUPS)

    def _inline(self, helper: Scope, call: ast.Call) -> None:
        (self.called_safely if self._is_async or self._guards or self._locks else self.called_unsafely).add(helper.name)
        if not self._is_async or len(self._scopes) > _DEEPEST_HELPER or helper in self._scopes:
            return
        outer = self._call_line, self._returned
        self._call_line, self._returned = self._line(call), []
        self._scopes.append(helper)
        self._all(helper.function.body)
        self._scopes.pop()
        self._reads = _joined([self._reads, *self._returned])
        self._call_line, self._returned = outer

    def visit_Await(self, node: ast.Await) -> None:
        match node.value:
            case ast.Call(func=ast.Attribute(value=lock, attr="acquire")) if self._scopes[-1].is_lock(lock):
                self._suspend(node, node.value)
                self._locks = [*self._locks, _Lock(ast.unparse(lock), node.lineno, blocks_thread=False)]
            case _:
                self.visit(node.value)
                self._suspend(node, node.value)

    def visit_With(self, node: ast.With | ast.AsyncWith) -> None:
        scope, locks, guards = self._scopes[-1], self._locks, self._guards
        for item in node.items:
            self._all([item.context_expr, item.optional_vars])
            if isinstance(node, ast.AsyncWith):
                self._suspend(node, item.context_expr)
            if scope.is_guard(item.context_expr):
                self._guards += 1
            if scope.is_lock(item.context_expr):
                lock = _Lock(ast.unparse(item.context_expr), self._line(node), isinstance(node, ast.With))
                self._locks = [*self._locks, lock]
        self._all(node.body)
        self._locks, self._guards = locks, guards

    visit_AsyncWith = visit_With

    def visit_AsyncFor(self, node: ast.AsyncFor) -> None:
        self.visit(node.iter)
        self._suspend(node, node.iter)
        self._all([node.target, *node.body, *node.orelse])

    def _test(self, test: ast.expr) -> None:
        outer, self._testing = self._testing, True
        self.visit(test)
        self._testing = outer

    def visit_If(self, node: ast.If) -> None:
        self._test(node.test)
        self._either([node.body, node.orelse])

    def visit_While(self, node: ast.While) -> None:
        self._test(node.test)
        self._either([node.body, node.orelse])
        self._test(node.test)

    def visit_Match(self, node: ast.Match) -> None:
        self._test(node.subject)
        self._either([[], *([case.guard, *case.body] for case in node.cases)])

    def visit_Try(self, node: ast.Try) -> None:
        outer, first_return = self._expects_key_error, len(self._returned)
        self._expects_key_error = any("KeyError" in ast.unparse(each.type) for each in node.handlers if each.type)
        self._all(node.body)
        self._expects_key_error = outer
        # Handlers and `finally` also run after a body that was on its way out.
        if node.handlers or node.finalbody:
            self._reads = _joined([self._reads, *self._returned[first_return:]])
        self._either([node.orelse, *(handler.body for handler in node.handlers)])
        self._all(node.finalbody)

    def visit_Return(self, node: ast.Return | ast.Raise) -> None:
        self.generic_visit(node)
        self._returned.append(self._reads)
        self._reads = {}

    visit_Raise = visit_Return


def _joined(paths: Iterable[_Reads]) -> _Reads:
    """Merges the reads of paths that meet. A read is stale if it is stale on any of them."""
    reads = sorted((item for path in paths for item in path.items()), key=lambda item: item[1].await_line)
    return dict(reads)
