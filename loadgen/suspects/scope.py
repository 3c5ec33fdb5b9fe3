"""Finds what a function shares with other callers: which names are shared, which are locks, and its helpers."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOCK_WORDS = {"lock", "locks", "rlock", "mutex"}
_PER_CALLER_TYPES = {"ContextVar", "local"}


class Module:
    def __init__(self, tree: ast.Module) -> None:
        self._classes = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
        self.functions = {node.name: node for node in tree.body if isinstance(node, Function)}
        self.names = _bound(tree) | {
            alias.asname or alias.name
            for node in _own_nodes(tree)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        self.names |= {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
        self.made_by = dict(_constructions(tree))
        self.scopes = {scope.function: scope for scope in self._scopes(tree, None, frozenset())}

    def _scopes(self, parent: ast.AST, owner: ast.ClassDef | None, outer: frozenset[str]) -> Iterator["Scope"]:
        for node in _own_nodes(parent):
            if isinstance(node, ast.ClassDef):
                yield from self._scopes(node, node, outer)
            elif isinstance(node, Function):
                scope = Scope(self, node, owner, outer, _bound(node))
                yield scope
                yield from self._scopes(node, owner, outer | scope.own)

    def method(self, owner: ast.ClassDef | None, name: str) -> Function | None:
        lineage = [owner] if owner else []
        for each in lineage:
            for node in each.body:
                if isinstance(node, Function) and node.name == name:
                    return node
            bases = (self._classes.get(ast.unparse(base)) for base in each.bases)
            lineage += [base for base in bases if base and base not in lineage]
        return None


@dataclass(frozen=True)
class Scope:
    module: Module
    function: Function
    owner: ast.ClassDef | None
    outer: frozenset[str]
    own: frozenset[str]

    @property
    def name(self) -> str:
        return f"{self.owner.name}.{self.function.name}" if self.owner else self.function.name

    def place(self, node: ast.expr) -> str | None:
        """Names the shared thing that an expression reaches into: `self.stock[item].left` gives `self.stock`."""
        parts: list[str] = []
        while isinstance(node, ast.Attribute | ast.Subscript):
            parts = [node.attr, *parts] if isinstance(node, ast.Attribute) else []
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        if node.id in ("self", "cls"):
            shared = bool(parts)
        elif node.id in self.own:
            shared = parts[:1] == ["app"]  # request.app.state
        else:
            shared = node.id in self.outer or node.id in self.module.names
        dotted = [node.id, *parts]
        holders = (".".join(dotted[:length]) for length in range(1, len(dotted) + 1))
        per_caller = any(self.module.made_by.get(holder) in _PER_CALLER_TYPES for holder in holders)
        return ".".join(dotted) if shared and not per_caller else None

    def is_lock(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Call | ast.Subscript | ast.Await):
            node = node.func if isinstance(node, ast.Call) else node.value
        name = ast.unparse(node)
        if (made_by := self.module.made_by.get(name)) in ("Lock", "RLock", "Semaphore", "Condition"):
            return made_by.endswith("Lock")
        return not _LOCK_WORDS.isdisjoint(word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name))

    def is_guard(self, node: ast.expr) -> bool:
        """Says whether it excludes others.

        A condition does so as a lock does, but waiting inside one is its purpose.
        """
        return self.is_lock(node) or self.module.made_by.get(ast.unparse(node)) == "Condition"

    def helper(self, call: ast.Call) -> "Scope | None":
        """Finds the function of this file that a call runs, where that is plain to see."""
        match call.func:
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                function = self.module.method(self.owner, name)
            case ast.Name(id=name) if name not in self.own:
                function = self.module.functions.get(name)
            case _:
                function = None
        return self.module.scopes[function] if function else None


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(node)


def _bound(scope: ast.AST) -> frozenset[str]:
    bound: set[str] = set()
    declared: set[str] = set()
    for node in _own_nodes(scope):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                bound.add(name)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                declared.update(names)
    return frozenset(bound - declared)


def _constructions(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        match node:
            case (
                ast.Assign(targets=[target], value=ast.Call(func=maker))
                | ast.AnnAssign(target=target, value=ast.Call(func=maker))
            ):
                yield ast.unparse(target), ast.unparse(maker).partition("[")[0].rpartition(".")[2]
