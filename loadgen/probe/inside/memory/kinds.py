"""Tells what kind of thing an object is, from its class alone. None of the service's code is run.

So there is no `isinstance` here, which asks an object for its `__class__`, and no class is hashed or compared.
"""

from __future__ import annotations

import os
import sys
from collections import OrderedDict, deque
from types import (
    BuiltinMethodType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodWrapperType,
    SimpleNamespace,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

bases_of, namespace_of, module_of, name_of = (
    type.__dict__[name].__get__ for name in ("__mro__", "__dict__", "__module__", "__qualname__")
)
_flags_of = type.__dict__["__flags__"].__get__
_globals_of = namespace_of(type(sys))["__dict__"].__get__
_HEAP_TYPE = 1 << 9
_STANDARD = os.path.dirname(os.__file__) + os.sep
SCALARS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes, range)))
BOUND_IN_C = frozenset(map(id, (BuiltinMethodType, MethodWrapperType)))
_CONTAINERS = frozenset(map(id, (OrderedDict, dict, list, set, deque)))
_VALUES = {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo"}
_LOCKS = {"_thread", "threading", "asyncio", "anyio", "gevent", "multiprocessing"}
# These bases give a class no state of a library's.
_EMPTY_BASES = {"builtins", "abc", "typing", "typing_extensions", "collections.abc", "contextlib"}
# A walk stops at these, which all of a process shares, or of which each thread has its own.
_SHARED = {
    "builtins.module",
    "logging.Filterer",
    "logging.LoggerAdapter",
    "asyncio.events.AbstractEventLoop",
    "_thread._local",
    "gevent.local.local",
    "gevent._gevent_clocal.local",
    "_io.BytesIO",
    "_io.StringIO",
    "enum.Enum",
    "unittest.mock.NonCallableMock",
    "mock.mock.NonCallableMock",
}
_WRAPPERS = {
    "builtins.method",
    "builtins.staticmethod",
    "builtins.classmethod",
    "builtins.property",
    "functools.partial",
}
_FUTURES = {"_asyncio.Future", "asyncio.futures.Future", "concurrent.futures._base.Future"}
# In the standard library and in C, only a socket, a file, a thread, a process or a connection has one of these.
_OF_OPEN_THINGS = ("fileno", "get_extra_info", "is_alive", "send_signal", "interrupt", "finish")
_OF_CLIENTS = ("close", "aclose", "shutdown", "dispose")
_ACCESSORS = ("__getattribute__", "__getattr__", "__setattr__", "__getitem__", "__setitem__")


def file_of(cls: type) -> str:
    name = module_of(cls) if "__module__" in namespace_of(cls) or not _flags_of(cls) & _HEAP_TYPE else ""
    return module_file(sys.modules.get(name)) if type(name) is str else ""


def module_file(module: object) -> str:
    file = globals_of(module).get("__file__")
    return file if type(file) is str else ""


def globals_of(module: object) -> dict[str, Any]:
    found: dict[str, Any] = _globals_of(module) if issubclass(type(module), type(sys)) else {}
    return found


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and "-packages" not in file


class Kind:
    """Says of one class what its instances are."""

    def __init__(self, cls: type, is_own: Callable[[str], bool]) -> None:
        bases = [(each, namespace_of(each), file_of(each)) for each in bases_of(cls)]
        modules = [str(space.get("__module__")) if _is_heap(each) else module_of(each) for each, space, _ in bases]
        names = {f"{module}.{name_of(each)}" for module, (each, _, _) in zip(modules, bases)}  # noqa: B905
        members = {name: value for _, space, _ in reversed(bases) for name, value in space.items()}
        librarys = [
            (space, file)
            for module, (each, space, file) in zip(modules, bases)  # noqa: B905
            if not (is_own(file) or module in _EMPTY_BASES or id(each) in _CONTAINERS)
        ]
        native = [space for space, file in librarys if is_standard(file) or not file.endswith(".py")]
        package = modules[0].partition(".")[0]

        self.cls, self.name, self.is_own = cls, name_of(cls), is_own(bases[0][2])
        self.is_class, self.is_function = "builtins.type" in names, cls is FunctionType
        self.is_value = package in _VALUES and is_standard(bases[0][2] or _STANDARD)
        self.is_enum, self.is_future = "enum.Enum" in names, bool(names & _FUTURES)
        self.is_leaf = self.is_value or bool(names & _SHARED) or issubclass(cls, (str, bytes, int, float))
        self.is_wrapper = bool(names & _WRAPPERS)
        self.is_holder = "_contextvars.ContextVar" in names
        """Whether it hands all requests one default, for which it has no attribute."""
        self.is_memo = "functools._lru_cache_wrapper" in names
        self.is_descriptor = "__get__" in members
        self.is_lock = package in _LOCKS and ("release" in members or "notify" in members)
        self.container: Any = next((each for each, _, _ in bases if id(each) in _CONTAINERS), None)
        self.frozen: Any = next((each for each in (tuple, frozenset) if issubclass(cls, each)), None)
        self.is_bare = bool(self.container) and package in ("builtins", "collections")
        """Whether it is one of Python's own containers."""
        self.has_library_base = bool(librarys)
        self.is_library_mapping = any("__setitem__" in space for space, _ in librarys)
        setters = (space.get("__setitem__") for space, _ in librarys)
        self.item_holders = {name for each in setters if type(each) is FunctionType for name in each.__code__.co_names}
        """A library's mapping keeps its items in one of these attributes."""
        self.files = tuple(file for _, file in librarys if file.endswith(".py"))
        """These have the code that it inherits from libraries."""
        self.is_open = any(name in space for space in native for name in _OF_OPEN_THINGS)
        self.must_be_closed = self.is_open or any(name in space for space, _ in librarys for name in _OF_CLIENTS)
        calls = (space.get("__call__") for space, _ in librarys)
        self.is_app = any(_serves_requests(each.__code__) for each in calls if type(each) is FunctionType)
        self.is_buffer = len(bases) == 2 and bool(names & {"builtins.bytearray", "array.array"})
        self.is_indirect = any(type(members.get(name)) is FunctionType for name in _ACCESSORS)
        """Whether Python code runs in the middle of a read or a write."""
        self.forwards = all(type(members.get(name)) is FunctionType for name in ("__getattr__", "__setattr__"))
        self.slots = {
            name: value
            for each, space, _ in bases
            if _is_heap(each) or self.is_wrapper
            for name, value in space.items()
            if type(value) is MemberDescriptorType and name not in ("__dict__", "__weakref__")
        }
        self.properties = {name for name, value in members.items() if type(value) is property}
        found = (space["__dict__"] for _, space, _ in bases if "__dict__" in space)
        self.dictionary = next(filter(_is_usual_dictionary, found), None)


def _serves_requests(call: CodeType) -> bool:
    """Whether it has the parameters that WSGI or ASGI gives an application."""
    return call.co_varnames[2 : call.co_argcount] in (("start_response",), ("receive", "send"))


def _is_heap(cls: type) -> bool:
    return bool(_flags_of(cls) & _HEAP_TYPE)


def _is_usual_dictionary(descriptor: Any) -> bool:
    """A proxy has a `__dict__` of its own making, which would build the object that it stands for."""
    if type(descriptor) is not GetSetDescriptorType and type(descriptor) is not MemberDescriptorType:
        return False
    owner = descriptor.__objclass__
    is_python = (descriptor.__doc__ or "").startswith("dictionary for instance variables")
    return is_python or owner is SimpleNamespace or owner is FunctionType
