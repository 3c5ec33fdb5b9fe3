"""What `user.to(name)` gives: the same user, sending to one of the scenario's further services."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loadgen.wire.request import RequestEncoder
from loadgen.wire.target import Target

if TYPE_CHECKING:
    from loadgen.drive.user import User

_SENDING = frozenset({"get", "post", "put", "patch", "delete", "request", "events", "websocket"})


class UserOfFurtherService:
    """Turns the user to another target for the length of each call, so that every way of sending works there too."""

    __slots__ = ("_encoder", "_name", "_user")

    def __init__(self, user: User, name: str, target: Target) -> None:
        self._user, self._name, self._encoder = user, name, RequestEncoder(target, user._context.learn)

    def __getattr__(self, method: str) -> Any:
        user = self._user
        if method not in _SENDING:
            return getattr(user, method)

        def send(*arguments: Any, **options: Any) -> Any:
            usual, user._encoder = user._encoder, self._encoder
            try:
                with user._link.turned_to(self._name):
                    return getattr(user, method)(*arguments, **options)
            finally:
                user._encoder = usual

        return send
