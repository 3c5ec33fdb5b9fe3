"""Records what a locustfile's HTTP clients send, call by call."""

import contextlib
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import gevent
from greenlet import GreenletExit, getcurrent

from loadgen.drive.swarm.host_guard import HostGuard
from loadgen.drive.swarm.locust_calls import ClientCall, Hop, is_host_refusal
from loadgen.drive.swarm.sleeps import plain_sleep
from loadgen.drive.swarm.user_group import UserGroup
from loadgen.history.operation import Operation
from loadgen.machine.hosts import is_loopback
from loadgen.redaction import credentials
from loadgen.wire.response import Response

_POLL_S = 0.01


class LocustRequests:
    """Records the calls of one load process. `group` has the users of the current stage."""

    def __init__(self, group: UserGroup) -> None:
        self.guard = HostGuard((), lambda refusal: self.group.note(refusal, asserted=False))
        self.count_users: Callable[[], int] = lambda: 0
        self.is_stopping_users: Callable[[], bool] = lambda: True
        self._open: dict[Any, ClientCall] = {}  # The key is the greenlet.
        # The key is the id of a response that a `with` block has yet to judge.
        self._unreported: dict[int, ClientCall] = {}
        self.serve(group)

    def serve(self, group: UserGroup) -> None:
        self.group = group
        self.guard.allowed = [*group.allowed_hosts, group.target.address, group.target.host]
        self._users: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._indexes = itertools.count(group.process_index, group.process_count)

    @property
    def current(self) -> ClientCall | None:
        return self._open.get(getcurrent())

    def is_ours(self, url: str) -> bool:
        parts, target = urlsplit(url), self.group.target
        names = (target.host, target.address, *(["localhost"] if is_loopback(target.address) else []))
        return parts.hostname in names and (parts.port or {"https": 443}.get(parts.scheme, 80)) == target.port

    @contextlib.contextmanager
    def call(self, client: object, name: object, streamed: bool) -> Iterator[ClientCall]:
        """Wraps one call of a client. Calls nest, as when an `auth=` hook fetches a token."""
        greenlet, outer = getcurrent(), self.current
        call = self._open[greenlet] = ClientCall(client, name, streamed)
        try:
            yield call
        except GreenletExit:
            self._judge_killed(call)
            raise
        except BaseException as error:
            call.raised = None if call.reported else error
            raise
        finally:
            if outer:
                self._open[greenlet] = outer
            else:
                del self._open[greenlet]
            if call.event and not call.reported:
                self._unreported[id(call.event["response"])] = call
            elif not call.reported:
                self._record(call)

    @contextlib.contextmanager
    def hop(self, method: str, url: str, headers: Mapping[Any, Any], body: object) -> Iterator[Hop]:
        """Wraps the sending of one request. The body of the `with` gives the hop its answer."""
        self.guard.vet_url(url)
        group, parts = self.group, urlsplit(url)
        for name, value in headers.items():
            group.learn(credentials.in_header(_text(name), _text(value)))
        path = parts.path + (f"?{parts.query}" if parts.query else "")
        body = body.encode(errors="replace") if isinstance(body, str) else body
        with contextlib.nullcontext(self.current) if self.current else self.call(None, None, True) as call:
            hop = Hop(self._operation(method.upper(), path), self.is_ours(url), body if type(body) is bytes else b"")
            call.hops.append(hop)
            try:
                yield hop
            except GreenletExit:  # The call judges that.
                raise
            except BaseException as error:  # A gevent.Timeout is no Exception.
                hop.latest.fail(error)
                raise
            finally:
                self._finish(hop.latest)

    def on_retry(self, status: int | None, error: BaseException | None) -> None:
        if (call := self.current) and call.hops and (hop := call.hops[-1]).in_flight:
            if status:
                hop.answer(status)
            elif error:
                hop.fail(error)
            self._finish(hop)
            hop.again = Hop(self._operation(hop.operation.method, hop.operation.path), hop.ours, b"")
            call.hops.append(hop.again)

    def on_request(self, **event: Any) -> None:
        """Listens to Locust's `request` event."""
        call = self._unreported.pop(id(event.get("response")), None)
        if call is None and (current := self.current) and current.by_locust and not current.reported:
            call = current if "response" in event else None
        if call:
            call.event, call.reported = event, True
        recorded = call is not None and self._record(call)
        # It came from another server, or the locustfile fired the event itself. The guard reports its own refusals.
        if not recorded and (exception := event.get("exception")) and not is_host_refusal(exception):
            self.group.note(f"{event.get('name')}: the locustfile reported a failure: {exception}", asserted=True)

    def on_left(self, event: Mapping[str, Any]) -> None:
        """Records the call of a `with` block that an exception ended, of which Locust reports nothing."""
        if call := self._unreported.pop(id(event["response"]), None):
            self._record(call)

    def on_broken_stream(self, head: Operation, error: Exception) -> None:
        """Records a streamed body that broke off as an operation of its own, since its head may be recorded already."""
        hop = Hop(self._operation(head.method, head.path), True, b"")
        hop.operation.name = f"{head.name} (body)"
        hop.fail(error)
        # A user who stops may close a stream that another greenlet is reading.
        if hop.operation.error == "timeout" or not self.is_stopping_users():
            self.group.record([Response(hop.operation)])

    def wait_for_calls(self, greenlets: Iterable[Any]) -> list[Any]:
        """Gives the calls that these greenlets are in the time-out to end, and returns those that are still in them."""
        calls = {greenlet: self._open[greenlet] for greenlet in greenlets if greenlet in self._open}
        deadline = time.monotonic() + self.group.timeout
        while calls and time.monotonic() < deadline:
            plain_sleep(_POLL_S)
            calls = {greenlet: call for greenlet, call in calls.items() if self._open.get(greenlet) is call}
        return list(calls)

    def flush(self) -> None:
        """Records the calls that spawned greenlets are still in, and those whose `with` block was never entered."""
        gevent.killall(self.wait_for_calls(self._open), timeout=5)
        while self._unreported:
            self._record(self._unreported.popitem()[1])

    def _judge_killed(self, call: ClientCall) -> None:
        """While no user is being stopped, a kill is the locustfile's own deadline, as a gevent.Timeout is."""
        if call.hops and not call.reported:
            operation = call.hops[-1].operation
            if not self.is_stopping_users() or self._now() - operation.sent >= self.group.timeout:
                operation.status, operation.outcome, operation.error = None, "unknown", "timeout"
                operation.detail, operation.finished = "its greenlet was killed before the answer", self._now()

    def _record(self, call: ClientCall) -> bool:
        group = self.group
        for hop in call.hops:
            group.learn(credentials.in_request(hop.operation.path, hop.body, call.key))
        operations = call.operations(group.body_limit)
        if not call.by_locust and not self.count_users():  # A listener's set-up or tear-down is no part of the load.
            for operation in operations:
                operation.incidental = True
        group.record([Response(operation) for operation in operations])
        return bool(operations)

    def _operation(self, method: str, path: str) -> Operation:
        if (user := self._users.get(greenlet := getcurrent())) is None:
            user = self._users[greenlet] = next(self._indexes)
        sent = self._now()
        operation = Operation(path, user, self.group.round, method, path, "unknown", None, sent, sent)
        operation.uncertainty = self.group.shared.uncertainty_s
        return operation

    def _finish(self, hop: Hop) -> None:
        hop.operation.finished, hop.in_flight = self._now(), False

    def _now(self) -> float:
        return time.monotonic() - self.group.shared.epoch


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
