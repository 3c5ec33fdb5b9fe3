"""Hooks each test client where it calls the app. All but Django's do that through WSGI or ASGI."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import copy_context
from copy import copy
from functools import partial, wraps
from io import BytesIO
from types import ModuleType
from typing import Any
from weakref import WeakSet

from .. import stacks
from ..imports import after_import
from . import again, routes
from .guard import module_of
from .link import is_users, place, state
from .requests import Request, note_patch_ended, patches, under_way
from .transactions import publish, publish_in_task

_fastapi_apps: WeakSet[Any] = WeakSet()


def install() -> None:
    hooks: dict[str, Callable[[Any], None]] = {
        "django.test.client": _django,
        "werkzeug.test": _werkzeug,
        "flask.app": _flask,
        "starlette.testclient": _starlette,
        "fastapi.applications": lambda module: _around(module.FastAPI, "__init__", _note_app),
        "_pytest.monkeypatch": _monkeypatch,
        "django.core.cache.backends.locmem": lambda module: _around(module.LocMemCache, "make_key", _note_caching),
        "django.test.utils": lambda module: _ends_patch(module.override_settings, "disable"),
    }
    for name in ("unittest.mock", "mock.mock"):
        hooks[name] = _mock
    for name in ("httpx", "httpx2"):
        hooks[name] = _httpx
    after_import(hooks)


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original and its arguments. In a copy, only the original is called."""
    original = getattr(owner, name)

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if state.is_copy else wrapper(original, *args, **kwargs)

    setattr(owner, name, call)


def _ends_patch(cls: Any, name: str) -> None:
    def noting(original: Any, patch: Any, *args: Any, **kwargs: Any) -> Any:
        note_patch_ended(patch)
        return original(patch, *args, **kwargs)

    _around(cls, name, noting)


def _begins_patch(cls: Any, name: str, replaced: Callable[[Any], list[Any]]) -> None:
    """`replaced` gives, of a patch, each object with the name of its attribute."""

    def noting(original: Any, patch: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(patch, *args, **kwargs)
        patches[id(patch)] = [
            f"{(owner if issubclass(type(owner), (type, ModuleType)) else type(owner)).__name__}.{attribute}"
            for owner, attribute, *_ in replaced(patch)
        ]
        return result

    _around(cls, name, noting)


def _mock(module: Any) -> None:
    _begins_patch(module._patch, "__enter__", lambda patch: [(patch.target, patch.attribute)])
    _ends_patch(module._patch, "__exit__")


def _monkeypatch(module: Any) -> None:
    _begins_patch(module.MonkeyPatch, "setattr", lambda patch: patch._setattr)
    _ends_patch(module.MonkeyPatch, "undo")


def _note_app(original: Any, app: Any, *args: Any, **kwargs: Any) -> None:
    original(app, *args, **kwargs)
    _fastapi_apps.add(app)


def _note_caching(original: Any, *args: Any, **kwargs: Any) -> Any:
    """What a library keeps in the cache, such as pages or a throttle's counts, is its own business."""
    if under_way and not under_way[-1].caches:
        caller = next(each for each in stacks.callers() if not module_of(each).startswith("django.core.cache"))
        under_way[-1].caches = is_users(caller.f_code.co_filename)
    return original(*args, **kwargs)


def _transport(cls: Any, method: str, watched: Callable[..., Any]) -> None:
    """The transport itself keeps its app, since tests reach for that."""

    def handle(original: Any, transport: Any, *args: Any, **kwargs: Any) -> Any:
        transport = copy(transport)
        transport.app = partial(watched, transport.app, place())
        return original(transport, *args, **kwargs)

    _around(cls, method, handle)


def _httpx(module: Any) -> None:
    _transport(module.WSGITransport, "handle_request", _wsgi)
    _transport(module.ASGITransport, "handle_async_request", _asgi)


def _starlette(module: Any) -> None:
    if hasattr(module, "_ASGIAdapter"):
        _transport(module._ASGIAdapter, "send", _asgi)
    else:
        _transport(module._TestClientTransport, "handle_request", _asgi)


def _werkzeug(module: Any) -> None:
    def run(original: Any, app: Any, *args: Any, **kwargs: Any) -> Any:
        """The app itself uses this function to turn an error into an answer."""
        return original(app if under_way else partial(_wsgi, app, place()), *args, **kwargs)

    _around(module, "run_wsgi_app", run)


def _flask(module: Any) -> None:
    def preprocess(original: Any, app: Any, *args: Any) -> Any:
        if under_way:
            under_way[-1].route = routes.of_flask(app, sys.modules["flask"].request.url_rule)
        return original(app, *args)

    _around(module.Flask, "preprocess_request", preprocess)


def _wsgi(app: Any, where: str, environ: dict[str, Any], start_response: Any) -> Any:
    def start(status: str, headers: Any, *rest: Any, **more: Any) -> Any:
        request.answered(int(status[:3]), headers)
        return start_response(status, headers, *rest, **more)

    request = _of_environ(environ, where)
    if request.is_chosen:
        request.again = partial(again.wsgi, app)
        request.stop(publish(request.must_flush))
    with request:
        result = app(environ, start)
    if request.is_chosen:
        request.end_stop(publish())
    return result


async def _asgi(app: Any, where: str, scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        return await app(scope, receive, send)  # type: ignore[no-any-return]
    request, path = _of_scope(scope, where), scope["path"]
    request.overrides = {each: dict(each.dependency_overrides) for each in _fastapi_apps}
    unread: list[Any] = []

    async def take() -> Any:
        message = unread.pop(0) if unread else await receive()
        request.body = request.body or message.get("body", b"")
        return message

    async def give(message: Any) -> None:
        if message["type"] == "http.response.start":
            request.answered(message["status"], again.as_text(message.get("headers", ())))
        await send(message)

    if request.is_chosen:
        while not unread or unread[-1].get("more_body"):
            unread.append(await receive())
        request.body = b"".join(each.get("body", b"") for each in unread)
        request.again, request.context = partial(again.asgi, app), copy_context()
        request.stop(await publish_in_task(request.must_flush))
    with request:
        try:
            await app(scope, take, give)
        finally:
            request.route = routes.of_starlette(scope, path)
    if request.is_chosen:
        request.end_stop(await publish_in_task())


def _django(module: Any) -> None:
    def call(original: Any, handler: Any, environ: dict[str, Any]) -> Any:
        request = _of_environ(environ, place())
        request.sender = repr(getattr(vars(handler).get("_force_user"), "pk", ""))
        if request.is_chosen:
            request.again = partial(again.django, _loaded(handler, False))
            request.stop(publish())
        with request:
            response = original(handler, environ)
            request.answered(response.status_code, response.items())
            request.route = routes.of_django(response.wsgi_request)
        if request.is_chosen:
            request.end_stop(publish())
        return response

    async def call_async(original: Any, handler: Any, scope: dict[str, Any]) -> Any:
        request = _of_scope(scope, place())
        request.body = _peek(scope.get("_body_file"))
        if request.is_chosen:
            request.again = partial(again.django_async, _loaded(handler, True))
            request.stop(publish())
        with request:
            response = await original(handler, scope)
            request.answered(response.status_code, response.items())
            request.route = routes.of_django(response.asgi_request)
        if request.is_chosen:
            request.end_stop(publish())
        return response

    _around(module.ClientHandler, "__call__", call)
    _around(module.AsyncClientHandler, "__call__", call_async)


def _loaded(handler: Any, is_async: bool) -> Any:
    """Gives the handler as it is now, with its forced user. All requests share its middleware, as in a server."""
    if handler._middleware_chain is None:
        handler.load_middleware(is_async=is_async)
    return copy(handler)


def _of_environ(environ: dict[str, Any], where: str) -> Request:
    headers = [
        (name.removeprefix("HTTP_").replace("_", "-").lower(), str(value))
        for name, value in environ.items()
        if name.startswith("HTTP_") or name == "CONTENT_TYPE"
    ]
    path, query = str(environ.get("PATH_INFO") or "/"), str(environ.get("QUERY_STRING", ""))
    request = Request(where, environ["REQUEST_METHOD"], path, query, headers)
    request.given, request.body = dict(environ), _peek(environ.get("wsgi.input"))
    return request


def _of_scope(scope: dict[str, Any], where: str) -> Request:
    query = scope.get("query_string", "")
    query = query.decode("latin-1") if isinstance(query, bytes) else str(query)
    request = Request(where, scope["method"], scope["path"], query, again.as_text(scope["headers"]))
    request.given, request.is_async = again.copy_of(scope), True
    return request


def _peek(stream: Any) -> bytes:
    """Gives a request's body, and leaves it there for the app to read."""
    if isinstance(inner := getattr(stream, "_FakePayload__content", None), BytesIO):
        return inner.getvalue()
    try:
        at, body = stream.tell(), stream.read()
        stream.seek(at)
    except (AttributeError, OSError):
        return b""
    return body if isinstance(body, bytes) else b""
