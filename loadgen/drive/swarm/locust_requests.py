"""Records what a locustfile's own HTTP clients send.

Locust's `request` event is not enough: it fires once for a chain of redirects, and never for a user stopped in flight.
So each client is wrapped where one request leaves it, and the event only adds the name, the body and the verdict.
"""

import time
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from greenlet import getcurrent
from locust.clients import LocustHttpAdapter
from locust.contrib.fasthttp import LocustUserAgent
from locust.exception import CatchResponseError

from loadgen.drive.swarm.user_group import UserGroup
from loadgen.history.operation import Operation, as_key
from loadgen.redaction import credentials
from loadgen.stage.hosts import is_loopback
from loadgen.wire.response import Response, classify


@dataclass
class _Hop:
    operation: Operation
    wall_clock: float
    answered: bool = False


class LocustRequests:
    """Installed once for the process. `group` is the current stage's."""

    group: UserGroup

    def __init__(self) -> None:
        self._pending: dict[object, list[_Hop]] = {}
        self._users: dict[object, int] = {}
        send, urlopen = LocustHttpAdapter.send, LocustUserAgent._urlopen

        def recorded_send(adapter: Any, request: Any, **options: Any) -> Any:
            options["timeout"] = options.get("timeout") or self.group.timeout
            return self._record_send(
                request.method, request.url, request.headers, lambda: send(adapter, request, **options)
            )

        def recorded_urlopen(agent: Any, request: Any) -> Any:
            call: Any = urlopen
            return self._record_send(request.method, str(request.url), request.headers, lambda: call(agent, request))

        LocustHttpAdapter.send = recorded_send  # type: ignore[method-assign,assignment]
        LocustUserAgent._urlopen = recorded_urlopen  # type: ignore[method-assign]

    def on_request(self, name: str, response_time: float, **event: Any) -> None:
        hops = self._pending.get(getcurrent(), [])
        # Inside `with client.get(catch_response=True)`, a later request is reported before an earlier one.
        own = [hop for hop in hops if hop.wall_clock >= (event.get("start_time") or float("inf"))]
        if not own:  # The locustfile fired the event itself.
            if exception := event.get("exception"):
                self.group.note(f"{name}: the locustfile reported a failure: {exception}", asserted=True)
            return
        del hops[-len(own) :]
        key = (event.get("context") or {}).get("key")
        for hop in own:
            hop.operation.name, hop.operation.key = str(name), None if key is None else as_key(key)
            if hop.operation.status not in (307, 308):  # Only these repeat the request elsewhere.
                break
        if own[-1].answered:
            last = own[-1].operation
            last.finished = max(last.finished, own[0].operation.sent + response_time / 1000)
            self._complete(last, event.get("response"), event.get("exception"))
        self._record(own)

    def flush(self) -> None:
        """Record the requests that Locust never reported."""
        for hops in self._pending.values():
            self._record(hops)
        self._pending, self._users = {}, {}

    def _record_send(self, method: str, url: str, headers: MutableMapping[str, str], send: Callable[[], Any]) -> Any:
        group, parts = self.group, urlsplit(url)
        for name, value in headers.items():
            group.learn(credentials.in_header(name, str(value)))
        if (parts.hostname, parts.port or {"https": 443}.get(parts.scheme, 80)) != (
            group.target.host,
            group.target.port,
        ):
            if not is_loopback(parts.hostname or "") and parts.hostname not in group.allowed_hosts:
                refusal = f"{parts.hostname} is not loopback. If it is yours to test, add --allow-host {parts.hostname}"
                group.note(refusal, asserted=False)
                raise PermissionError(refusal)
            return send()  # Another server, such as one that hands out tokens.
        for name, value in group.target.headers.items():
            if name not in headers:
                headers[name] = value
        user = self._users.setdefault(getcurrent(), group.process_index + group.process_count * len(self._users))
        path = parts.path + (f"?{parts.query}" if parts.query else "")
        sent = time.monotonic() - group.shared.epoch
        operation = Operation(path, user, group.round, method.upper(), path, "unknown", None, sent, sent)
        operation.uncertainty = group.shared.uncertainty_s or operation.uncertainty
        hop = _Hop(operation, time.time())
        self._pending.setdefault(getcurrent(), []).append(hop)
        try:
            response = send()
        except Exception as error:
            _explain(operation, error)
            raise
        except BaseException:  # The user was stopped in flight.
            if time.monotonic() - group.shared.epoch - sent >= group.timeout:
                operation.error = "timeout"
            raise
        finally:
            operation.finished = time.monotonic() - group.shared.epoch
        hop.answered = True
        classify(operation, response.status_code, None, None)
        if operation.status in (307, 308):
            operation.outcome = "failed"
        return response

    def _complete(self, operation: Operation, response: Any, exception: BaseException | None) -> None:
        if exception is not None and not _is_the_clients(exception):  # The locustfile called failure().
            operation.error, operation.detail = operation.error or "bad response", str(exception)[:200]
        elif exception is None:
            operation.error = None  # The locustfile called success() on it.
        elif operation.outcome == "ok":  # The head was good, so the body broke off.
            operation.status, operation.outcome = None, "unknown"
            _explain(operation, exception)
        # Only a body that the client has read already: a stream is the locustfile's to read.
        body = getattr(response, "_cached_content", None) or getattr(response, "_content", None)
        if isinstance(body, bytes | bytearray):
            operation.body = body[: self.group.body_limit].decode(errors="replace")
            operation.truncated = len(body) > self.group.body_limit

    def _record(self, hops: Iterable[_Hop]) -> None:
        self.group.record([Response(hop.operation) for hop in hops])


def _is_the_clients(exception: BaseException) -> bool:
    """Locust caught the client's own errors itself. One given to failure() was caught elsewhere, or never raised."""
    caught_in = exception.__traceback__.tb_frame.f_globals["__name__"] if exception.__traceback__ else ""
    return str(caught_in).startswith("locust.") and not isinstance(exception, CatchResponseError)


def _explain(operation: Operation, error: BaseException) -> None:
    operation.detail = f"{type(error).__name__}: {error}"[:200]
    words = operation.detail.lower()
    if "refused" in words:
        operation.outcome, operation.error = "failed", "no connection"
    else:
        operation.error = "timeout" if "timeout" in words or "timed out" in words else "connection lost"
