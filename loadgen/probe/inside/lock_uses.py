"""Reads from a frame and its source which locks it holds and which it is trying to take, running none of its code."""

from __future__ import annotations

import ast
import dis
import gc
import linecache
from functools import cache
from inspect import getattr_static
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_ENTERING = {"SETUP_WITH", "BEFORE_WITH", "BEFORE_ASYNC_WITH"}
_SPECIAL_METHODS = {0: "BEFORE_WITH", 2: "BEFORE_ASYNC_WITH"}
_METHODS = ("method", "builtin_function_or_method", "function", "method_descriptor")
_UNKNOWN = object()


class Mention(NamedTuple):
    """A `with` item or the receiver of `.acquire()`."""

    node: ast.expr
    text: str
    by_with: bool
    held: bool


class LockInFrame(NamedTuple):
    # The key is the object's id. Where the expression cannot be followed, as in `with lock_for(key)`, it is its text.
    key: object
    subject: Any
    text: str
    by_with: bool
    held: bool
    frame: FrameType
    line: int


def in_frame(frame: FrameType, coroutine: Any = None) -> list[LockInFrame]:
    mentions = _mentions(frame.f_code, frame.f_lasti, frame.f_lineno or 0)
    if not mentions:
        return []
    managers = _managers(coroutine)
    exact = len(managers) == sum(mention.by_with for mention in mentions)
    found = []
    for node, text, by_with, held in mentions:
        subject = managers.pop(0) if by_with and exact else _follow(node, frame)
        if (type(subject).__module__, type(subject).__name__) == ("threading", "Condition"):
            subject = getattr(subject, "_lock", subject)
        known = subject is not _UNKNOWN
        key = id(subject) if known else text
        found.append(LockInFrame(key, subject if known else None, text, by_with, held, frame, node.lineno))
    return found


def wanted(frames: list[FrameType]) -> list[LockInFrame]:
    """Lists what a thread is trying to take: the lock itself, then each wrapper through which it got there."""
    if frames and _enters_condition(frames[0]):
        # As with `.acquire()`, a thread can stand on this call after it has succeeded.
        return [use._replace(by_with=False) for use in wanted(frames[1:])]
    chain: list[LockInFrame] = []
    for frame in frames:
        if frame.f_globals.get("__name__") == "contextlib":
            continue
        entering = [use for use in in_frame(frame) if not use.held]
        if not entering:
            break
        chain += entering
    return chain


def held(frames: list[FrameType]) -> list[LockInFrame]:
    found = [use for frame in frames for use in in_frame(frame) if use.held]
    if frames and is_idle(frames[0]):
        # Condition.wait has let go of the lock that the `with` around it took.
        condition = frames[0].f_locals.get("self")
        released = (id(condition), id(getattr(condition, "_lock", None)))
        return [use for use in found if use.key not in released]
    return found


def is_idle(leaf: FrameType) -> bool:
    return leaf.f_code.co_name == "wait" and leaf.f_globals.get("__name__") == "threading"


def may_be_taking(leaf: FrameType) -> bool:
    """Makes a quick check, which spares parsing the source of every file that a thread passes through."""
    if _enters_condition(leaf):
        return True
    line = linecache.getline(leaf.f_code.co_filename, leaf.f_lineno or 0)
    return (".acquire(" in line or _operation(leaf.f_code, leaf.f_lasti) in _ENTERING) and not is_idle(leaf)


def _enters_condition(leaf: FrameType) -> bool:
    """Events, semaphores and the queues of thread pools enter conditions that are not the service's locks."""
    if leaf.f_code.co_name != "__enter__" or leaf.f_globals.get("__name__") != "threading" or not leaf.f_back:
        return False
    begun = (leaf.f_lineno or 0) > leaf.f_code.co_firstlineno
    caller = leaf.f_back
    while caller.f_globals.get("__name__") == "queue" and caller.f_back:
        caller = caller.f_back
    return begun and not caller.f_globals.get("__name__", "").startswith(("threading", "concurrent.", "anyio."))


def _managers(coroutine: Any) -> list[Any]:
    """A suspended coroutine keeps the bound `__exit__` of each open `with` on its stack, outermost first."""
    if coroutine is None:
        return []
    stack = gc.get_referents(coroutine)
    stack += gc.get_referents(
        *[frame for frame in stack if type(frame) is FrameType]
    )  # This is for Python before 3.11.
    managers = []
    for item, following in zip(stack, [*stack[1:], None]):  # noqa: B905
        kind = type(item).__name__
        if kind in _METHODS and getattr(item, "__name__", "") in ("__exit__", "__aexit__"):
            # From Python 3.14 the method is not bound: its object comes next.
            managers.append(following if kind in ("function", "method_descriptor") else item.__self__)
    return managers


def _follow(node: ast.expr, frame: FrameType) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id, _UNKNOWN))
    if isinstance(node, ast.Attribute) and (owner := _follow(node.value, frame)) is not _UNKNOWN:
        value = getattr_static(owner, node.attr, _UNKNOWN)
        if type(value) is MemberDescriptorType:
            return getattr(owner, node.attr, _UNKNOWN)
        return _UNKNOWN if hasattr(type(value), "__get__") else value
    if isinstance(node, ast.Subscript):
        container, index = _follow(node.value, frame), _follow(node.slice, frame)
        if issubclass(type(container), dict) and type(index) in (str, int, bytes):
            return dict.get(container, index, _UNKNOWN)
        if type(container) in (list, tuple) and type(index) is int and -len(container) <= index < len(container):
            return container[index]
    return _UNKNOWN


@cache
def _mentions(code: CodeType, offset: int, line: int) -> list[Mention]:
    if not ({"acquire"} & set(code.co_names) or any(name in _ENTERING for _, name, _ in _instructions(code))):
        return []
    found = []
    acquired: dict[str, Mention] = {}
    for node in _function_nodes(code.co_filename, line, code.co_name == "<lambda>"):
        if isinstance(node, (ast.With, ast.AsyncWith)) and node.lineno <= line <= (node.end_lineno or 0):
            found += _with_items(node, code, offset, line)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.lineno <= line:
            text = ast.unparse(node.func.value)
            if node.func.attr == "acquire":
                acquired[text] = Mention(node.func.value, text, False, (node.end_lineno or 0) < line)
            elif node.func.attr == "release":
                acquired.pop(text, None)
    # `with pool.acquire()` is one use, not two.
    managed = [getattr(getattr(mention.node, "func", None), "value", None) for mention in found]
    return found + [mention for mention in acquired.values() if mention.node not in managed]


def _with_items(node: ast.With | ast.AsyncWith, code: CodeType, offset: int, line: int) -> list[Mention]:
    items = [Mention(item.context_expr, ast.unparse(item.context_expr), True, True) for item in node.items]
    header = range(node.lineno, (node.items[-1].context_expr.end_lineno or 0) + 1)
    if line not in header:
        return items
    entries = [at for at, name, number in _instructions(code) if name in _ENTERING and number in header]
    begun = sum(at <= offset for at in entries)
    if isinstance(node, ast.AsyncWith):
        # Leaving the block comes back to this line, but only after instructions of the body's lines.
        last = entries[begun - 1] if begun else offset
        entering = all(number in header for at, _, number in _instructions(code) if last <= at <= offset)
    else:
        entering = _operation(code, offset) in _ENTERING
    count = (begun - 1) % len(items)  # The compiler copies a `finally` block, so one item can have several entries.
    if not begun:
        return []
    return [*items[:count], items[count]._replace(held=False)] if entering else items[: count + 1]


@cache
def _instructions(code: CodeType) -> list[tuple[int, str, int]]:
    starts, line, listed = dict(dis.findlinestarts(code)), 0, []
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        listed.append((instruction.offset, _operation(code, instruction.offset), line))
    return listed


def _operation(code: CodeType, offset: int) -> str:
    name = dis.opname[code.co_code[offset]] if offset >= 0 else ""
    # From Python 3.14 a `with` begins with a plain call, just after loading the special method.
    if name == "CALL" and dis.opname[code.co_code[offset - 2]] == "LOAD_SPECIAL":
        return _SPECIAL_METHODS.get(code.co_code[offset - 1], name)
    return name


def _function_nodes(file: str, line: int, in_lambda: bool) -> list[ast.AST]:
    """Lists the nodes of the innermost function around a line, in source order."""
    nodes: list[Any] = []
    pending: list[Any] = list(_parse(file).body)
    while pending:
        node = pending.pop()
        if not isinstance(node, _FUNCTIONS):
            nodes.append(node)
            pending += ast.iter_child_nodes(node)
        elif (in_lambda or not isinstance(node, ast.Lambda)) and node.lineno <= line <= (node.end_lineno or 0):
            nodes, pending = [], [node.body] if isinstance(node, ast.Lambda) else list(node.body)
    return sorted((node for node in nodes if hasattr(node, "lineno")), key=lambda node: (node.lineno, node.col_offset))


@cache
def _parse(file: str) -> ast.Module:
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An invalid escape in the source would be printed to the service's log.
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])
