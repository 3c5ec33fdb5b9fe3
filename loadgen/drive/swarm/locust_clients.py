"""Wraps the HTTP clients that a locustfile uses. Only their public methods are touched.

Locust's `request` event is not enough: it fires once for a chain of redirects or retries, and never for a user stopped
in flight, a `with` block left by an exception, or a plain `requests` session.
"""

import contextlib
import functools
import os
import ssl
import weakref
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

import locust
import requests
from geventhttpclient.client import HTTPClient
from geventhttpclient.connectionpool import ConnectionPool
from geventhttpclient.response import HTTPConnectionClosed, HTTPSocketResponse
from locust import clients
from locust.contrib import fasthttp
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from loadgen.drive.swarm.connection import is_near_time_out
from loadgen.drive.swarm.locust_requests import LocustRequests
from loadgen.drive.swarm.user_group import UserGroup

# A streamed response has the operation of its head under this attribute.
_HEAD = "head_for_loadgen"


def watch_clients(recording: LocustRequests) -> None:
    wrappers = _Wrappers(recording)
    for owner, name, wrapper in (
        (clients.HttpSession, "request", wrappers.locust_request),
        (fasthttp.FastHttpSession, "request", wrappers.locust_request),
        (clients.ResponseContextManager, "__exit__", wrappers.leave_with_block),
        (fasthttp.ResponseContextManager, "__exit__", wrappers.leave_with_block),
        (requests.Session, "send", wrappers.session_send),
        (HTTPAdapter, "send", wrappers.adapter_send),
        (HTTPAdapter, "get_connection_with_tls_context", wrappers.adapter_pool),
        (requests.Response, "iter_content", wrappers.iter_content),
        (HTTPSocketResponse, "read", wrappers.fast_read),
        (HTTPSocketResponse, "readline", wrappers.fast_read),
        (Retry, "increment", wrappers.retry),
        (HTTPClient, "request", wrappers.fast_send),
        (ConnectionPool, "get_socket", wrappers.fast_get_socket),
        (ConnectionPool, "return_socket", wrappers.fast_return_socket),
    ):
        wrap_method(owner, name, wrapper)


def adapt_user_class(user_class: type[locust.User], group: UserGroup) -> None:
    """Sets the scenario's time-out and certificate authority on a FastHttpUser class, which is where it looks."""
    if issubclass(user_class, locust.FastHttpUser):
        user_class.network_timeout = min(user_class.network_timeout, group.timeout)
        if group.target.ca_pem and not user_class.insecure and not user_class.ssl_context_factory:
            user_class.ssl_context_factory = staticmethod(group.target.tls_context)


def wrap_method(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return wrapper(original, self, *arguments, **options)

    setattr(owner, name, method)


class _Wrappers:
    """Each wrapper takes the method that it wraps, and then that method's arguments."""

    def __init__(self, recording: LocustRequests) -> None:
        self._recording = recording
        self._trusting: weakref.WeakSet[Any] = weakref.WeakSet()
        self._idle_since: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()

    def locust_request(
        self, request: Any, session: Any, method: Any, url: Any, name: Any = None, *more: Any, **options: Any
    ) -> Any:
        with self._recording.call(session, name or session.request_name, bool(options.get("stream"))) as call:
            call.by_locust = True
            response = request(session, method, url, name, *more, **options)
            if not call.reported:
                call.event = response.request_meta
                call.note_broken_body(call.event.get("exception") or getattr(response, "error", None))
            return response

    def leave_with_block(self, leave: Any, response: Any, *raised: Any) -> Any:
        try:
            return leave(response, *raised)
        finally:
            self._recording.on_left(response.request_meta)

    def session_send(self, send: Any, session: Any, request: Any, **options: Any) -> Any:
        adapter = session.get_adapter(request.url)
        if type(adapter).send is not HTTPAdapter.send and "send" not in vars(adapter):
            adapter.send = functools.partial(self._own_adapter_send, adapter.send)
        if (call := self._recording.current) and call.client is session:
            return send(session, request, **options)
        with self._recording.call(session, None, bool(options.get("stream", session.stream))) as call:
            call.response = send(session, request, **options)
            return call.response

    def _own_adapter_send(self, send: Any, request: Any, *more: Any, **options: Any) -> Any:
        """Records a send by a locustfile's own adapter. If that passes the request on, the inner send counts."""
        with self._recording.hop(request.method, request.url, request.headers, request.body) as hop:
            call = self._recording.current
            try:
                response = send(request, *more, **options)
            finally:
                if call and call.hops[-1] is not hop:
                    call.hops.remove(hop)
            hop.answer(response.status_code)
            return response

    def adapter_send(
        self, send: Any, adapter: Any, request: Any, stream: Any = False, timeout: Any = None, *more: Any, **rest: Any
    ) -> Any:
        with self._recording.hop(request.method, request.url, request.headers, request.body) as hop:
            request, timeout = self._with_headers(request, hop.ours), timeout or self._recording.group.timeout
            response = send(adapter, request, stream, timeout, *more, **rest)
            hop.latest.answer(response.status_code)
            if stream and hop.ours:
                vars(response)[_HEAD] = hop.latest.operation
            return response

    def iter_content(self, iterate: Any, response: Any, *arguments: Any, **options: Any) -> Any:
        def watched() -> Iterator[Any]:
            with self._reading_a_stream(response):
                yield from chunks

        chunks = iterate(response, *arguments, **options)
        return watched() if _HEAD in vars(response) else chunks

    def fast_read(self, read: Any, response: Any, *arguments: Any, **options: Any) -> Any:
        if _HEAD not in vars(response):
            return read(response, *arguments, **options)
        with self._reading_a_stream(response):
            return read(response, *arguments, **options)

    @contextlib.contextmanager
    def _reading_a_stream(self, response: Any) -> Iterator[None]:
        """Records a body that breaks off, even if the locustfile catches the error."""
        try:
            yield
        except Exception as error:
            if head := vars(response).pop(_HEAD, None):
                self._recording.on_broken_stream(head, error)
            raise

    def _with_headers(self, request: Any, ours: bool) -> Any:
        """Adds the service's headers to a copy of the request, so that no redirect carries them to another server."""
        if ours and (headers := self._recording.group.target.headers):
            request = request.copy()
            for name, value in headers.items():
                request.headers.setdefault(name, value)
        return request

    def adapter_pool(self, get: Any, adapter: Any, request: Any, verify: Any, *more: Any, **options: Any) -> Any:
        """Makes the pool trust the service's `ca=`, unless the locustfile chose what to verify with."""
        pool, target = get(adapter, request, verify, *more, **options), self._recording.group.target
        by_default = verify in (True, *filter(None, map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))))
        if target.ca_pem and by_default and pool not in self._trusting and self._recording.is_ours(request.url):
            self._trusting.add(pool)
            own: ssl.SSLContext | None = pool.conn_kw.get("ssl_context")
            if own and type(adapter) is not clients.LocustHttpAdapter:
                own.load_verify_locations(cadata=target.ca_pem)
            else:
                pool.conn_kw["ssl_context"] = target.tls_context()
        return pool

    def retry(self, increment: Any, retry: Any, *arguments: Any, **options: Any) -> Any:
        """Records a retry. `increment` returns only if urllib3 is going to send the request again."""
        remaining = increment(retry, *arguments, **options)
        response = options.get("response")
        self._recording.on_retry(None if response is None else response.status, options.get("error"))
        return remaining

    def fast_send(
        self, send: Any, client: Any, method: str, request_uri: str, body: Any = b"", headers: Any = None, **rest: Any
    ) -> Any:
        host = f"[{client.host}]" if ":" in client.host and "[" not in client.host else client.host
        origin = f"{'https' if client.ssl else 'http'}://{host}" + (f":{client.port}" if client.port else "")
        url = request_uri if request_uri.startswith(origin) else f"{origin}/{request_uri.removeprefix('/')}"
        with self._recording.hop(method, url, headers or {}, body) as hop:
            if hop.ours and (ours := self._recording.group.target.headers):
                headers = headers.copy() if headers else {}
                headers.update({name: value for name, value in ours.items() if name not in headers})
            response = send(client, method, request_uri, body, headers, **rest)
            hop.answer(response.status_code)
            if hop.ours and (call := self._recording.current) and call.streamed:
                vars(response)[_HEAD] = hop.operation
            return response

    def fast_get_socket(self, get: Any, pool: Any) -> Any:
        """Keeps FastHttpUser from sending a dropped request again, which would hide the drop and may double its effect.

        It asks for a second socket within one request only to do that.
        """
        call = self._recording.current
        if not (call and call.hops and (hop := call.hops[-1]).ours and hop.in_flight):
            return get(pool)
        if hop.has_socket:
            raise HTTPConnectionClosed("the connection was closed before an answer")
        hop.has_socket, socket = True, get(pool)
        while socket in self._idle_since and is_near_time_out(monotonic() - self._idle_since[socket]):
            pool.release_socket(socket)
            socket = get(pool)
        return socket

    def fast_return_socket(self, give_back: Any, pool: Any, socket: Any) -> None:
        self._idle_since[socket] = monotonic()
        give_back(pool, socket)
