"""What `user.websocket()` returns, and the operations that record what becomes of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import msgspec

from loadgen.drive.stream import GRACE_S, LoadEnded
from loadgen.history.operation import SOCKET_METHOD, ErrorKind, Operation, as_key
from loadgen.redaction import credentials
from loadgen.wire.body import Fields, pairs
from loadgen.wire.request import RequestHeaders
from loadgen.wire.response import Response, Statuses, is_among

if TYPE_CHECKING:
    from loadgen.drive.swarm.socket_connection import SocketConnection
    from loadgen.drive.user import User

SWITCHED = 101
# RFC 6455 keeps these two codes for a close frame that has no code, and for an end that has no close frame.
_NO_CODE, DROPPED = 1005, 1006
_NORMAL = (1000, _NO_CODE)
_MOST_OPEN = 1000
_MOST_NAMES = 100
_LARGE_BYTES = 256 * 1024
# One message may be a greeting or a receipt. It takes two to show a feed.
_FEED = 2
# A feed has stalled if its silence during the load is this many times its longest wait so far, and over GRACE_S.
_STALL_FACTOR = 5
_READS = ("GET", "HEAD", "OPTIONS", SOCKET_METHOD)
# A task that closes this soon after reading a message had no more use for the socket.
_AT_ONCE_S = 0.1
_encode_json = msgspec.json.Encoder().encode


class SocketClosed(Exception):
    """The WebSocket has ended, and the history has the reason. Unless a task catches this, it ends that task."""


class SocketsBanned(BaseException):
    """The command cannot serve WebSockets. It is no Exception, so that a task does not catch it and seem to be done."""


class Ending(NamedTuple):
    """How a socket ended, and what error that is if the user did not want it to. `at` is on the monotonic clock."""

    at: float
    error: ErrorKind
    detail: str
    code: int | None


class UserSockets:
    """Holds the sockets of one user whose end has not been judged yet.

    A command may have each send wait for `before_send`, or forbid sockets with a `ban` that says why.
    """

    __slots__ = ("ban", "before_send", "unjudged")

    def __init__(self) -> None:
        self.unjudged: dict[WebSocket, None] = {}
        self.before_send: Callable[[], None] | None = None
        self.ban = ""

    def require_allowed(self) -> None:
        if self.ban:
            raise SocketsBanned(self.ban)

    def hang_up(self) -> None:
        for socket in self.unjudged:
            socket._connection.hang_up()
        self.unjudged.clear()


def judge_open_sockets(users: Iterable[User]) -> None:
    """Records each socket that has ended unseen, and each whose service has not read what was last sent to it.

    A service answers a ping only after it has read what came before, so that shows a send with no answer to be through.
    """
    sockets = [socket for user in users for socket in user._sockets.unjudged]
    unanswered = [socket for socket in sockets if socket._is_unanswered and socket.is_open]
    for socket in unanswered:
        socket._connection.ping()
    began = monotonic()
    for socket in unanswered:
        if not socket._connection.wait_for_pong(began + socket._timeout):
            detail = f"the service answered neither the last message nor a ping within {socket._timeout:g} s"
            socket._connection.end("timeout", detail)
    for socket in sockets:
        if not socket.is_open:
            socket._judge_ending()
            socket._user._context.record(socket._user._held)


class WebSocket:
    """One WebSocket. `response` is the answer to its handshake, and `last` the latest message that was received."""

    def __init__(
        self,
        user: User,
        path: str | bytes,
        name: str | None,
        subprotocols: Sequence[str],
        headers: RequestHeaders | None,
        params: Fields | None,
        key: object,
        allow: Statuses | None,
        timeout: float | None,
    ) -> None:
        self._user, self._sockets, self._allow = user, user._sockets, allow
        self._timeout = timeout or user._context.timeout
        self._name = f"{user._task} socket" if name is None else str(name)
        self._opened_in, self._sent_in, self._received_at = user._runs, -1, -math.inf
        self._is_answered = self._took_greeting = self._is_closed_by_task = False
        self._owed = 0
        """Each send of the latest task to send is owed a message. Below 0, more have come than were asked for."""
        self._heard: dict[str, tuple[int, float]] = {}
        """For each name, this holds how many messages the socket has given, and the longest wait for one."""
        self._received_in = -1
        self.last: Response | None = None
        self._make_room()
        subprotocols = [subprotocols] if isinstance(subprotocols, str) else list(subprotocols)
        if isinstance(path, str) and path.startswith(("ws://", "wss://")):
            path = "http" + path.removeprefix("ws")
        self._connection: SocketConnection = user._link.expect_socket(subprotocols)
        connection, own = self._connection, self._connection.handshake.headers
        try:
            user._context.learn(credentials.in_subprotocols(subprotocols))
            lines = [pair for pair in pairs(headers or ()) if pair[0].lower() not in map(str.lower, own)]
            # An `abandon_after` of infinity keeps a HangUp fault away from the handshake.
            self.response = user.request(
                "GET", path, name=self._name, headers=[*lines, *own.items()], params=params, key=key, ok=SWITCHED,
                allow=allow, timeout=timeout, abandon_after=math.inf,
            )  # fmt: skip
        except BaseException:
            connection.hang_up()
            raise
        finally:
            connection.settle()
        self._path = self.response.operation.path
        self._judge_handshake(self.response.operation)

    @property
    def subprotocol(self) -> str | None:
        return self.response.headers.get("sec-websocket-protocol", "").strip() or None

    @property
    def is_open(self) -> bool:
        self._connection.catch_up()
        return self._connection.ending is None

    @property
    def close_code(self) -> int | None:
        """The code that the service closed with, or 1006 if it dropped the connection."""
        return None if (ending := self._connection.ending) is None else ending.code

    def send(self, message: Any) -> None:
        """Sends text as text, bytes as binary, and anything else as JSON. It is no operation: its answer is."""
        user, connection, is_text = self._user, self._connection, True
        if isinstance(message, str):
            payload = message.encode()
        elif isinstance(message, bytes | bytearray | memoryview):
            payload, is_text = bytes(message), False
        else:
            payload = _encode_json(message)
        if self._is_closed_by_task or self._sockets.ban:
            self._refuse()
        if self._sockets.before_send:
            self._sockets.before_send()
        if connection.ending is None:
            user._encoder.learn_from("", payload)
            self._owed = self._owed + 1 if self._owed > 0 and self._sent_in == user._runs else 1
            self._sent_in, self._is_answered = user._runs, False
            if connection.send(payload, is_text, self._timeout):
                return
        self._fail(None)

    def receive(
        self,
        *,
        name: str | None = None,
        timeout: float | None = None,
        key: object = None,
        keys: Iterable[object] | None = None,
        value: Any = None,
        until: Callable[[Any], object] | None = None,
        abandon_after: float | None = None,
    ) -> Any:
        """Returns the next message as text or bytes, or the first for which `until` is true.

        It is one operation, timed from this task's last send, or else from the call. Only `abandon_after` gives None.
        """
        user, connection = self._user, self._connection
        if self._is_closed_by_task or self._sockets.ban:
            self._refuse()
        if connection.overflowed:
            raise RuntimeError("more messages went unread than can be kept; read this WebSocket more often, or never")
        if connection.caller.gate and not connection.messages:
            connection.stand_aside()
        name = user._task if name is None else str(name)
        now, has_sent, timeout = monotonic(), self._sent_in == user._runs, timeout or self._timeout
        (heard, longest_s), leave_at = self._heard.get(name, (0, 0.0)), connection.caller.leave_at
        deadline, is_error = now + timeout, True
        # A feed falls silent when the load ends, which is no error. An answer that is owed gets all its time.
        is_feed = heard >= _FEED and (self._owed < 0 if has_sent else not self._awaits_a_write)
        has_stalled = is_feed and leave_at - now > max(GRACE_S, _STALL_FACTOR * longest_s)
        if is_feed and now > leave_at + GRACE_S:
            raise LoadEnded
        if abandon_after is not None and abandon_after <= timeout:
            deadline, is_error, is_feed = now + abandon_after, False, False
        elif is_feed and deadline > leave_at:
            deadline, is_error = deadline if has_stalled else min(deadline, leave_at + GRACE_S), False
        if connection.ending is not None and not connection.messages and self._was_just_refused:
            self._fail(None)
        response = self._begin(name)
        operation, began, entry = response.operation, connection.sent_at if has_sent else now, None
        if key is not None:
            operation.key = key if type(key) is str else as_key(key)
        if keys is not None:
            operation.keys = tuple(map(as_key, keys))
        if value is not None:
            operation.value = msgspec.to_builtins(value)
        try:
            while (candidate := connection.next_message(deadline)) is not None:
                if until is None or until(candidate[2]):
                    entry = candidate
                    break
                if candidate[0] > deadline:
                    break
        finally:
            connection.caller._note_times(operation, began, entry[0] if entry else monotonic())
        if entry is not None:
            is_older = has_sent and entry[0] < began
            self._took_greeting = is_older and not entry[1] and until is None
            if is_older and entry[1]:
                # It came before the last send, so it answers an earlier one. Its latency would otherwise be 0.
                operation.due = (operation.due or operation.sent) - (entry[0] - entry[1])
            if not heard and len(self._heard) >= _MOST_NAMES:
                self._heard.clear()
            self._heard[name] = heard + 1, max(longest_s, entry[0] - now)
            self._accept(response, entry[2])
            return entry[2]
        if connection.ending is None and not is_error:
            operation.abandoned = True
            if not is_feed:
                return None
            operation.finished = max(operation.sent, min(operation.finished, leave_at - connection.caller.epoch))
            if has_stalled:
                raise RuntimeError(
                    f"the feed {name!r} fell silent {leave_at - now:.1f} s before the load ended, and stayed so; "
                    "give a shorter timeout= if that is a failure, or abandon_after= if it is none"
                )
            raise LoadEnded
        detail = f"no {'such ' if until else ''}message within {timeout:g} s"
        if now < leave_at < deadline and not (has_sent and self._owed > 0):
            detail += "; if none is due once the load has ended, give abandon_after="
        connection.end("timeout", detail)
        self._fail(operation)

    def close(self, code: int = 1000) -> None:
        """Closes the socket, and waits for the service to agree. That shows whether it had failed meanwhile."""
        self._sockets.require_allowed()
        connection, is_answered = self._connection, self._is_answered
        is_done = is_answered and monotonic() - self._received_at < _AT_ONCE_S
        # The service may close first once it has answered, and need not be polite if the user is leaving anyway.
        expected = [*(_NORMAL if is_answered else ()), *([DROPPED] if is_done else ())]
        if self.is_open:
            connection.stand_aside()
        if self.is_open:
            expected += [*_NORMAL, code]
            patience_s = min(GRACE_S, self._timeout) if is_answered else self._timeout
            if not connection.close(code, patience_s) and not is_answered:
                connection.end("timeout", f"the service did not answer the close frame within {patience_s:g} s")
            connection.hang_up()
        self._is_closed_by_task = True
        connection.messages.clear()
        self._judge_ending(expected)
        if self._took_greeting and is_answered:
            self._took_greeting = False
            raise RuntimeError(
                "the message that was received for an answer had come before anything was sent, so no answer was "
                "timed; receive the greeting before you send, or give until="
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception | LoadEnded):
            self.close()
        else:  # The user is being killed, and must not wait.
            self._connection.hang_up()
            self._sockets.unjudged.pop(self, None)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<WebSocket {self._path}>"

    @property
    def _is_unanswered(self) -> bool:
        return self._sent_in >= 0 and not self._is_answered

    @property
    def _awaits_a_write(self) -> bool:
        """Whether this task has sent a write over HTTP, and has had no message yet that could be its result."""
        user = self._user
        return self._received_in != user._runs and any(each.operation.method not in _READS for each in user._held)

    @property
    def _was_just_refused(self) -> bool:
        """Whether this very task got no socket, which its handshake has recorded already."""
        operation = self.response.operation
        return self._opened_in == self._user._runs and (operation.error is not None or operation.status != SWITCHED)

    def _make_room(self) -> None:
        """Lets go of the sockets that an earlier task left and that have ended, so that they do not pile up."""
        sockets = self._sockets
        sockets.require_allowed()
        for socket in list(sockets.unjudged):
            if socket._connection.ending is not None and socket._opened_in != self._opened_in:
                socket._judge_ending()
        if len(sockets.unjudged) >= _MOST_OPEN:
            raise RuntimeError(f"this user has {_MOST_OPEN:,} WebSockets open; close each, as `with` does")

    def _judge_handshake(self, operation: Operation) -> None:
        connection, status = self._connection, operation.status
        if status == SWITCHED:
            if (flaw := connection.handshake.flaw_in(self.response.headers)) is None:
                self._sockets.unjudged[self] = None
                return
            operation.outcome, operation.error, operation.detail = "unknown", "bad response", flaw
            connection.messages.clear()
        elif status is not None and status < 500:
            operation.outcome = "failed"
            if not operation.allowed:
                operation.error = "socket refused"
                operation.detail = f"no WebSocket was opened; give allow={status} if that is expected"
        connection.end("no connection", f"the handshake was {operation}")

    def _refuse(self) -> NoReturn:
        self._sockets.require_allowed()
        raise RuntimeError("this WebSocket was closed; to keep one beyond a task, open it without `with`")

    def _begin(self, name: str) -> Response:
        user, context = self._user, self._user._context
        operation = Operation(name, user.index, context.round, SOCKET_METHOD, self._path, "unknown", None, 0.0, 0.0)
        operation.phase = context.phase
        # Held operations keep their messages, so after a large one they are recorded at once.
        return user._hold(operation, self.last is not None and len(self.last.content) > _LARGE_BYTES)

    def _accept(self, response: Response, message: Any) -> None:
        operation, limit = response.operation, self._user._context.body_limit
        operation.outcome, operation.status = "ok", SWITCHED
        response.content = content = message.encode() if isinstance(message, str) else message
        # As with a log-in's answer, a message of the set-up may hold credentials, and no check reads it.
        if operation.phase == "task":
            operation.truncated = len(content) > limit
            is_whole_text = type(message) is str and not operation.truncated
            operation.body = message if is_whole_text else content[:limit].decode(errors="replace")
        self.last, self._received_at, self._is_answered = response, monotonic(), True
        self._owed, self._received_in = self._owed - 1, self._user._runs

    def _judge_ending(self, expected: Sequence[int] = ()) -> None:
        """Records an end that no send or receive has met, as an error under the socket's name."""
        ending = self._connection.ending
        if ending is None or self not in self._sockets.unjudged:
            return
        del self._sockets.unjudged[self]
        if ending.code not in expected and not self._is_allowed(ending):
            operation = self._record_at(ending.at)
            operation.error, operation.detail = ending.error, _with_remedy(ending)

    def _fail(self, operation: Operation | None) -> NoReturn:
        """Ends a receive, whose `operation` this is, or a send. Each use of a socket that has ended is an error."""
        ending = self._connection.ending
        assert ending is not None
        if self in self._sockets.unjudged:
            del self._sockets.unjudged[self]
            operation = operation or self._record_at(ending.at)
            if self._is_allowed(ending):
                operation.allowed, operation.abandoned, operation.detail = True, True, ending.detail
            else:
                operation.error, operation.detail = ending.error, _with_remedy(ending)
        else:
            if not self._was_just_refused:
                operation = operation or self._record_at(monotonic())
                operation.error, operation.detail = "no connection", f"the WebSocket had ended: {ending.detail}"
            self._connection.back_off()
        raise SocketClosed(ending.detail)

    def _record_at(self, moment: float) -> Operation:
        """Records an operation with no duration. What happened between two timed rounds counts at the next's start."""
        context, operation = self._user._context, self._begin(self._name).operation
        if context.round_ends < math.inf:
            moment = max(moment, context.round_ends - context.load.seconds)
        self._connection.caller._note_times(operation, moment, moment)
        operation.due = None
        return operation

    def _is_allowed(self, ending: Ending) -> bool:
        return ending.code is not None and is_among(ending.code, self._allow)


def _with_remedy(ending: Ending) -> str:
    return ending.detail if ending.code is None else f"{ending.detail}; give allow={ending.code} if that is expected"
