"""Moves a SQLite database that the tests make for themselves into the private file, and lets no other be changed.

Such a database is in memory, or in a new temporary file. Only the latest of them is in the private file.
"""

from __future__ import annotations

import contextlib
import os
import sys
from functools import partial, wraps
from typing import Any
from urllib.parse import quote, unquote

from .. import stacks
from ..imports import after_import
from . import outside
from .guard import module_of, refuse
from .link import is_users, state

_PRIVATE = os.environ.get("LOADGEN_SQLITE", "")
_ORMS = ("django.db", "sqlalchemy", "peewee", "tortoise", "pony", "aiosqlite", "databases")
_ALLOW, _DENY, _ATTACH = 0, 1, 24  # These are SQLite's own numbers, as are those for delete, insert and update.
_WRITES = (9, 18, 23)
_made: set[str] = set()
"""These are the temporary files and the folders that this process has made."""
_moved: list[str] = []
"""These are the names of the databases that were moved, the latest last."""


def install() -> None:
    sys.addaudithook(_audit)
    after_import({"sqlite3.dbapi2": _patch_connect, "dbm": _patch_dbm})


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in ("tempfile.mkstemp", "os.mkdir") and not os.path.lexists(args[0]):
        _made.add(os.path.realpath(os.fsdecode(args[0])))
    elif event == "sqlite3.connect" and _could_change_a_file(name := os.fsdecode(args[0])):
        _check_unless_patched(name)


def _check_unless_patched(name: str) -> None:
    """A call of `sqlite3.Connection` itself goes around our `connect`, and could be neither moved nor kept to reads."""
    frames = stacks.outward(sys._getframe())
    if not any(each.f_globals is globals() and each.f_code.co_name == "connect" for each in frames):
        if state.is_copy:
            outside.refuse_database(_path_of(name))
        _require_own(name)


def _require_own(name: str) -> None:
    real = os.path.realpath(_path_of(name))
    if _has_data(real) and not _was_made_here(real):
        refuse("sqlite", real)


def _was_made_here(real: str) -> bool:
    return not _made.isdisjoint([real, os.path.dirname(real)])


def _patch_connect(module: Any) -> None:
    original = module.connect

    @wraps(original)
    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fsdecode(database)
        if _is_opened_by_hand(name):
            address = f"file:{quote(os.fsencode(os.path.abspath(name)))}?mode=ro"
            connection = original(address, *args, **{**kwargs, "uri": True})
            connection.set_authorizer(partial(_allow_reads, os.path.realpath(name)))
            return connection
        if is_moved := _must_move(name):
            connection = original(_PRIVATE, *args, **kwargs)
            # It need not outlast a crash, and with no journal beside it, it still works once it has been replaced.
            module.Cursor(connection).executescript("pragma synchronous = off; pragma journal_mode = memory")
        elif state.is_copy and _could_change_a_file(name):
            outside.refuse_database(_path_of(name))
        else:
            connection = original(database, *args, **kwargs)
        if state.is_copy or is_moved or os.path.realpath(_path_of(name)) == _PRIVATE:
            connection.set_authorizer(_authorize)
        return connection

    module.connect = connect


def _patch_dbm(module: Any) -> None:
    original = module.open

    @wraps(original)
    def checked(file: Any, flag: str = "r", *args: Any, **kwargs: Any) -> Any:
        if state.is_copy and flag[:1] != "r":
            outside.refuse_database(os.fsdecode(file))
        return original(file, flag, *args, **kwargs)

    module.open = checked


def _authorize(action: int, name: str | None, *_: object) -> int:
    """SQLite gives no name if that is a parameter of the statement."""
    if action == _ATTACH and (name is None or _could_change_a_file(name)):
        if state.is_copy:
            outside.note("database", name or "that it attaches")
            return _DENY
        _require_own(name or "")
    return _ALLOW


def _allow_reads(file: str, action: int, name: str | None, *_: object) -> int:
    """SQLite asks to update its own tables even when it only opens a virtual one."""
    if action in _WRITES and not (action == _WRITES[-1] and str(name).startswith("sqlite_")):
        if not state.is_copy:
            refuse("sqlite", file)
        outside.note("database", file)
        return _DENY
    return _authorize(action, name)


def _is_opened_by_hand(name: str) -> bool:
    """Says whether the user's code opens a file that has data and is not ours. It may only read it, as an index."""
    is_foreign = _has_data(name) and os.path.realpath(name) not in (_PRIVATE, *_moved)
    return is_foreign and all(is_users(each.f_code.co_filename) for each in stacks.callers()[:1])


def _path_of(name: str) -> str:
    return unquote(name[5:].partition("?")[0]) if name.startswith("file:") else name


def _is_in_memory(name: str) -> bool:
    return _path_of(name) in ("", ":memory:") or "mode=memory" in name


def _could_change_a_file(name: str) -> bool:
    is_read_only = name.startswith("file:") and ("mode=ro" in name or "immutable=1" in name)
    return not (is_read_only or _is_in_memory(name) or os.path.realpath(_path_of(name)) == _PRIVATE)


def _must_move(name: str) -> bool:
    """A tool's own file, such as that of coverage, is left alone, and so is a database in memory with no ORM."""
    is_in_memory, real = _is_in_memory(name), os.path.realpath(_path_of(name))
    callers = stacks.callers()
    is_direct = not is_in_memory and all(is_users(each.f_code.co_filename) for each in callers[:1])
    if real == _PRIVATE or not (is_direct or any(module_of(each).startswith(_ORMS) for each in callers)):
        return False
    # Each connection to ":memory:" makes a database of its own, but in a copy they all stand for the test's.
    known_as = real if not is_in_memory else name if "cache=shared" in name else ""
    if _moved[-1:] == [known_as] and (known_as or state.is_copy):
        return True
    is_new = is_in_memory or (_was_made_here(real) and not _has_data(real))
    is_taken = (known_as and known_as in _moved) or (_has_data(_PRIVATE) and not _moved)
    if not (_PRIVATE and is_new) or is_taken or state.is_copy:
        refuse("sqlite", "memory" if is_in_memory else real)
    for ending in ("", "-wal", "-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(_PRIVATE + ending)
    _moved.append(known_as)
    return True


def _has_data(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0
