"""Tells whose code a frame is, which frame of a stack a person would change, and how to name it."""

import ast
import linecache
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from loadgen.installed import installed_as, is_library
from loadgen.machine.stack_traces import PROBE_PACKAGE
from loadgen.results.findings import Site

_STANDARD = re.compile(r"^<|/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
# Below one of these is the code that started the server, which is on every stack and the cause of nothing.
_LOOPS = [
    ("asyncio/base_events.py", "run_forever"),
    ("asyncio/runners.py", "run"),
    ("uvloop/__init__.py", "run"),
    ("uvicorn/_compat.py", "asyncio_run"),
    ("socketserver.py", "serve_forever"),
]
# Every step passes through these: drivers, ORMs, cache and HTTP clients, and what merely carries a call to them.
_CARRIERS = re.compile(
    r"(asyncpg|psycopg\w*|psycogreen|pg8000|aiopg|aiosqlite|pymysql|MySQLdb|aiomysql|asyncmy|mysql/connector"
    r"|sqlalchemy\w*|flask_sqlalchemy|sqlmodel|peewee|playhouse"
    r"|tortoise|pony|databases|django/(db|core/cache|utils/(asyncio|connection|functional))"
    r"|redis|valkey|aioredis|django_redis|flask_caching|cachelib"
    r"|aiocache|httpx|httpcore|requests|urllib3|aiohttp|anyio|asgiref|starlette/concurrency|gevent|uvloop"
    r"|sentry_sdk|opentelemetry|ddtrace|wrapt)(/|\.py$)"
)
_LOCK_CODE = re.compile(r"^<|/(threading|contextlib|asyncio/\w+)\.py$|/anyio/")
_LONGEST_QUOTE = 160


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def place(self) -> str:
        """Every package has an `__init__.py`, so that comes with its folder."""
        file = Path(self.file)
        return f"{Path(file.parent.name, file.name) if file.stem == '__init__' else file.name}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip() if self.file.endswith(".py") else ""

    @property
    def is_probe(self) -> bool:
        return f"/{PROBE_PACKAGE}/" in self.file

    @property
    def is_standard(self) -> bool:
        return bool(_STANDARD.search(self.file))

    @property
    def is_carrier(self) -> bool:
        return bool(_CARRIERS.match(installed_as(self.file)))

    @property
    def definition(self) -> str:
        """The `def` that the line is in. A comprehension or a lambda counts as part of it."""
        definitions = _definitions(self.file) if self.function.endswith(">") else []
        around = [name for first, last, name in definitions if first <= self.line <= last]
        return (around[-1] if around else self.function).rpartition(".")[2]

    @property
    def at_definition(self) -> "Frame":
        """The first line of the `def` that the line is in, which is its first decorator's if it has any."""
        around = [first for first, last, _ in _definitions(self.file) if first <= self.line <= last]
        return Frame(self.file, around[-1], self.definition) if around else self

    @property
    def qualified(self) -> str:
        """The function's name with the class or function around it. It is the bare name if the source differs."""
        if not self.function.isidentifier():
            return self.function
        around = [name for first, last, name in _definitions(self.file) if first <= self.line <= last]
        return next((name for name in reversed(around) if name.rpartition(".")[2] == self.function), self.function)

    def within(self, file: str, function: str) -> bool:
        """py-spy qualifies a method with its class on some versions of Python."""
        return self.file.endswith(f"/{file}") and self.function.rpartition(".")[2] == function

    def quote(self) -> str:
        # A long line is left out whole: cut short, it could end in half a secret that the redactor would not know.
        short = 0 < len(self.source) <= _LONGEST_QUOTE
        return f"`{self.source}` ({self.place})" if short else f"{self.function} ({self.place})"

    def site(self, role: str) -> Site:
        return Site(role, self.file, self.line, self.function, self.source)


Stack = tuple[Frame, ...]
"""A stack has its innermost frame first."""


def syntax_nodes(file: str) -> list[ast.AST]:
    return list(ast.walk(ast.Module(_statements(file), [])))


@cache
def class_line(named: Frame) -> Frame | None:
    """Finds the `class` statement with the frame's name in its file. A class that was made by a call has none."""
    found = (
        node for node in syntax_nodes(named.file) if isinstance(node, ast.ClassDef) and node.name == named.function
    )
    return next((named._replace(line=node.lineno) for node in found), None)


def _statements(file: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse("".join(linecache.getlines(file))).body
    except (SyntaxError, ValueError, RecursionError):
        return []  # The file is written for a newer Python than ours.


@cache
def _definitions(file: str) -> list[tuple[int, int, str]]:
    """Lists the first line, last line and dotted name of each function, outer ones first."""
    return list(_functions(_statements(file), "")) if file.endswith(".py") else []


def _functions(nodes: Iterable[ast.AST], prefix: str) -> Iterator[tuple[int, int, str]]:
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if not isinstance(node, ast.ClassDef):
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                yield first, node.end_lineno or 0, prefix + node.name
            yield from _functions(node.body, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions(ast.iter_child_nodes(node), prefix)


def above_loop(stack: Stack) -> Stack:
    for depth, frame in enumerate(stack):
        if any(frame.within(*loop) for loop in _LOOPS):
            return stack[:depth]
    return stack


class Code:
    """Tells the user's code from libraries. `roots` are the folders of the scenario and the service."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = tuple(root.resolve() for root in roots)

    def is_users(self, frame: Frame) -> bool:
        if frame.is_standard or frame.is_probe or not frame.file.endswith(".py"):
            return False
        return not is_library(frame.file, self._roots)

    def users(self, stack: Stack) -> Frame | None:
        """Gives the innermost frame of the user's own that serves a request."""
        serving = (frame for frame in above_loop(stack) if frame.function != "<module>" or frame is stack[0])
        return next(filter(self.is_users, serving), None)

    def to_change(self, stack: Stack) -> Frame | None:
        return self.users(stack) or caller(above_loop(stack)) or next(iter(stack), None)


def caller(stack: Stack) -> Frame | None:
    """Gives the innermost frame that uses a lock rather than implements one. It may be a library's."""
    return next((frame for frame in stack if not frame.is_standard and "/anyio/" not in frame.file), None)


def lock_line(stack: Stack) -> Frame | None:
    """Gives the frame that uses a lock, even in the standard library, where `logging` for one has its own."""
    return next((frame for frame in stack if not _LOCK_CODE.search(frame.file)), None)
