"""Reports, in a copy, each call to a mock and each mail as a step of the store `mocked`."""

from __future__ import annotations

import datetime
import decimal
import enum
import inspect
import sys
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from json import dumps
from types import BuiltinMethodType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from ..channel import open_channel
from .link import is_of_tests, is_users

CLASSES = {"unittest.mock": ["_patch"], "mock.mock": ["_patch"], "_pytest.monkeypatch": ["MonkeyPatch"]}
# What stands in for a part of these modules gives the time or a random value, pauses, or logs. That is no effect.
_NO_EFFECT = ("time", "datetime", "django.utils.timezone", "random", "secrets", "uuid", "asyncio", "logging")
_HTTP_CLIENTS, _ONLY_ASK = ("requests", "httpx", "aiohttp"), ("get", "head", "options")
_PIECE, _DEEPEST = 256, 6
_MAIL_FIELDS = ("to", "recipients", "subject", "body")

_channel = open_channel("mocked")
_names: dict[int, str] = {}
"""This has what each mock stands for, by the mock's id. It is empty for one whose calls are no effects."""
_of_http: set[int] = set()
"""These are the ids of the mocks that stand for an HTTP client, or for a part of one."""
_looked_at: set[int] = set()
"""These are the ids of the classes that may be fakes."""


def install(found: dict[str, list[Any]]) -> None:
    active = (each for each in found["unittest._patch"] + found["mock._patch"] if "temp_original" in vars(each))
    patched = [(each.target, each.attribute, each.temp_original) for each in active]
    patched += [one for each in found["_pytest.MonkeyPatch"] for one in each._setattr]
    known = {(id(target), name): (target, name, original) for target, name, original in [*_assigned(), *patched]}
    for target, name, original in known.values():
        _watch_stand_in(target, name, original)
    for module in filter(None, map(sys.modules.get, ("unittest.mock", "mock.mock"))):
        _watch_mocks(module)
    _watch_mail()
    _watch_http()
    _watch_celery()


def _assigned() -> list[tuple[Any, str, None]]:
    """Lists the globals of the app that hold the tests' code, and not by an import. A test has assigned those."""
    files = _users_files()
    of_tests = {name for name, file in files.items() if is_of_tests(file)}
    return [
        (sys.modules[module], name, None)
        for module in files.keys() - of_tests
        for name, value in list(vars(sys.modules[module]).items())
        if (home := getattr(value if type(value) in (FunctionType, type) else type(value), "__module__", ""))
        in of_tests
        and (type(value) not in (FunctionType, type) or vars(sys.modules[home]).get(name) is not value)
    ]


def _users_files() -> dict[str, str]:
    """Gives the file of each of the user's modules, by its name."""
    files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in list(sys.modules.items())}
    return {name: file for name, file in files.items() if type(file) is str and is_users(file)}


def _watch_stand_in(target: Any, name: str, original: Any) -> None:
    stand_in = getattr(target, "__dict__", {}).get(name)
    homes = [getattr(each, key, None) for each in (original, target) for key in ("__module__", "__name__")]
    is_effect = not _is_within(homes, _NO_EFFECT)
    if type(stand_in) is FunctionType and "mock" in vars(stand_in):  # This is a mock with a function's signature.
        stand_in = vars(stand_in)["mock"]
    _names[id(stand_in)] = name if is_effect else ""
    if _is_within(homes, _HTTP_CLIENTS):
        _of_http.add(id(stand_in))
    if not is_effect or (name.lower() in _ONLY_ASK and id(stand_in) in _of_http):
        return
    if _is_recorder(stand_in):
        reporting = _reporting_calls(stand_in, name)
        binds_no_self = issubclass(type(target), type) and type(stand_in) is not FunctionType
        setattr(target, name, staticmethod(reporting) if binds_no_self else reporting)
    elif type(stand_in) is SimpleNamespace:
        for member in list(vars(stand_in)):
            _watch_stand_in(stand_in, member, original)
    else:
        _watch_methods(stand_in, target if original is None else original)


def _is_within(homes: list[Any], packages: tuple[str, ...]) -> bool:
    return any(type(home) is str and f"{home}.".startswith(f"{each}.") for home in homes for each in packages)


def _is_recorder(stand_in: Any) -> bool:
    """Says whether it calls a function of the user's, or a container's method such as `sent.append`."""
    if type(stand_in) in (MethodType, partial):
        return _is_recorder(stand_in.func if type(stand_in) is partial else stand_in.__func__)
    if type(stand_in) is BuiltinMethodType:
        return type(stand_in.__self__) in (list, set)
    return type(stand_in) is FunctionType and is_users(stand_in.__code__.co_filename)


def watched_if_fake(value: Any, name: str, dependency: Any) -> Any:
    """Takes what an override gives for a dependency. A fake's public methods are reported like a mock's."""
    if type(value) is FunctionType:
        return _reporting_calls(value, name) if is_of_tests(value.__code__.co_filename) else value
    _watch_methods(value, dependency)
    return value


def _watch_methods(value: Any, real: Any) -> None:
    classes = (value if issubclass(type(value), type) else type(value)).__mro__
    new = [each for each in classes if id(each) not in _looked_at]
    files = _users_files() if new else {}
    for cls in new:
        _looked_at.add(id(cls))
        for method, member in list(vars(cls).items()) if _is_fake(cls, real, files) else ():
            kind, name = type(member), f"{cls.__name__}.{method}"
            if method.startswith("_") and method != "__call__":
                continue
            if kind is FunctionType:
                setattr(cls, method, _reporting_calls(member, name, own_arguments=1))
            elif kind in (staticmethod, classmethod):
                setattr(cls, method, kind(_reporting_calls(member.__func__, name, int(kind is classmethod))))


def _is_fake(cls: type, real: Any, own: dict[str, str]) -> bool:
    """A class is a fake if only the tests use it. An override may also give a real service, on the test's session."""
    if cls.__module__ not in own or is_of_tests(own[cls.__module__]):
        return cls.__module__ in own
    home, of_the_app = sys.modules[cls.__module__], (name for name in own if not is_of_tests(own[name]))
    others = (vars(sys.modules[name]) for name in of_the_app if not f"{cls.__module__}.".startswith(f"{name}."))
    is_used = any(each is cls or each is home for names in others for each in list(names.values()))
    return not (is_used or home is real or cls.__module__ == getattr(real, "__module__", ""))


def _reporting_calls(function: Any, name: str, own_arguments: int = 0) -> Any:
    """A function that is given nothing, and returns a value, only fetches that for the app, such as its settings."""

    def describe(*args: Any, **kwargs: Any) -> Any:
        return name if args[own_arguments:] or kwargs else "", args[own_arguments:], kwargs

    return _reporting(function, describe, name)


def _watch_mocks(module: Any) -> None:
    def call(mock: Any, /, *args: Any, **kwargs: Any) -> Any:
        _repeat_results(mock, module)
        root = mock
        while id(root) not in _names and root._mock_new_parent is not None:
            root = root._mock_new_parent
        name, rest = _names.get(id(root), root._extract_mock_name()), mock._extract_mock_name()
        is_plumbing = rest.endswith("__") or mock._mock_wraps is not None or isinstance(mock, module.PropertyMock)
        if not name or is_plumbing or isinstance(mock._mock_return_value, datetime.date):
            name = ""
        name = name and name + rest.removeprefix(root._extract_mock_name())
        if id(root) in _of_http and not {*name.replace("()", "").split(".")}.isdisjoint(_ONLY_ASK):
            url = next((each for each in (*args, kwargs.get("url")) if type(each) is str and "/" in each), "")
            name = url and f"GET {_address(url)}"
        return name, args, kwargs

    for cls in (module.CallableMixin, module.AsyncMockMixin):
        cls._execute_mock_call = _reporting(cls._execute_mock_call, call)


class _Results:
    """Gives each request the results of a `side_effect` list from where the test had got to."""

    def __init__(self, results: Any) -> None:
        self._results, self._so_far = results, list[Any]()

    def __iter__(self) -> _Results:
        return self

    def __next__(self) -> Any:
        taken = taken_results.get({})
        at = taken[self] = taken.get(self, -1) + 1
        while len(self._so_far) <= at:
            self._so_far.append(next(self._results))
        return self._so_far[at]


taken_results: ContextVar[dict[_Results, int]] = ContextVar("taken_results")


def _repeat_results(mock: Any, module: Any) -> None:
    effect = mock.side_effect
    if hasattr(effect, "__next__") and not (callable(effect) or isinstance(getattr(effect, "obj", effect), _Results)):
        mock.side_effect = _Results(effect)


def _watch_mail() -> None:
    def mail(_: Any, messages: Any, *__: Any, **___: Any) -> Any:
        own = messages if isinstance(messages, (list, tuple)) else [messages]
        return "mail", [{name: getattr(each, name) for name in _MAIL_FIELDS if hasattr(each, name)} for each in own], {}

    if "django.core.mail" in sys.modules:
        backend = __import__("django.core.mail.backends.locmem", fromlist=["EmailBackend"]).EmailBackend
        backend.send_messages = _reporting(backend.send_messages, mail)
    if flask_mail := sys.modules.get("flask_mail"):
        flask_mail.Connection.send = _reporting(flask_mail.Connection.send, mail)


def _watch_celery() -> None:
    """A broker in memory stands for the real one, whose jobs would be compared."""

    def job(app: Any, name: str, args: Any = None, kwargs: Any = None, *_: Any, **__: Any) -> Any:
        return name if str(app.conf.broker_write_url).startswith("memory:") else "", args or (), kwargs or {}

    if module := sys.modules.get("celery.app.base"):
        module.Celery.send_task = _reporting(module.Celery.send_task, job)


def _watch_http() -> None:
    """A copy cannot connect to anything, so such a call is answered by a mock, as those of responses and respx are."""

    def call(_: Any, request: Any, *__: Any, **___: Any) -> Any:
        body = vars(request).get("body") or vars(request).get("_content")
        key = {name.lower(): value for name, value in request.headers.items() if "idempotency" in name.lower()}
        url = str(request.url)
        return f"{request.method} {_address(url)}", (), {**key, "query": url.partition("?")[2], "body": body}

    for module, name in (("requests", "Session"), ("httpx", "Client"), ("httpx", "AsyncClient")):
        cls: Any = getattr(sys.modules.get(module), name, None)
        if isinstance(getattr(cls, "send", None), FunctionType):
            cls.send = _reporting(cls.send, call)


def _address(url: str) -> str:
    return url.partition("?")[0].rpartition("@")[2].rpartition("://")[2]


def _reporting(function: Any, describe: Callable[..., Any], name_if_none: str = "") -> Any:
    """`describe` takes a call's arguments, and gives its name with those to compare.

    With no name it is no step, unless it returns None and there is a `name_if_none`.
    """

    def begin(name: str, args: Any, kwargs: Any) -> Any:
        if not (name and _channel):
            return None
        text = dumps(_plain({"args": args, **kwargs} if args else kwargs))
        return _channel.step(name, [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)])

    def call(*args: Any, **kwargs: Any) -> Any:
        _take(step := begin(*describe(*args, **kwargs)))
        if (result := function(*args, **kwargs)) is None and not step:
            _take(begin(name_if_none, (), {}))
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        await _take_in_task(step := begin(*describe(*args, **kwargs)))
        if (result := await function(*args, **kwargs)) is None and not step:
            await _take_in_task(begin(name_if_none, (), {}))
        return result

    return wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


def _take(step: Any) -> None:
    if step:
        with step:
            step.wait()
            _fail_if_told(step)


async def _take_in_task(step: Any) -> None:
    if step:
        with step:
            await step.wait_in_task()
            _fail_if_told(step)


def _fail_if_told(step: Any) -> None:
    if step.failure:
        raise ConnectionError(step.failure)


def _plain(value: Any, depth: int = 0) -> Any:
    """Gives a value as JSON. It runs no `__repr__` of the user's, which could send a query."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if issubclass(kind, (str, bytes, decimal.Decimal, uuid.UUID, datetime.date, enum.Enum)):
        return value.decode(errors="replace") if kind is bytes else str(value)
    if depth < _DEEPEST and issubclass(kind, dict):
        return {str(_plain(name, _DEEPEST)): _plain(item, depth + 1) for name, item in dict.items(value)}
    if depth < _DEEPEST and kind in (list, tuple, set, frozenset):
        items = [_plain(item, depth + 1) for item in value]
        return items if kind in (list, tuple) else sorted(items, key=str)
    id = getattr(value, "__dict__", {}).get("id")
    return kind.__name__ if id is None or depth >= _DEEPEST else f"{kind.__name__} {_plain(id, _DEEPEST)}"
