"""Learns which keys change, and changes keys itself, in ways that the service does not notice.

Keyspace events would need a setting that the service may use too. Client tracking belongs to one connection.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

from loadgen.stores.redis.values import Command

_EVENTS = "notify-keyspace-events"


class Tracker:
    """`writer` does the tracking, so its own writes are not reported. `listener` gets the reports."""

    def __init__(self, writer: Any, listener: Any) -> None:
        self._writer, self._listener = writer, listener
        self._lock = asyncio.Lock()

    async def begin(self) -> None:
        (listener_id,) = await _ask(self._listener, ("client", "id"))
        await _ask(self._listener, ("subscribe", "__redis__:invalidate"))
        await _ask(
            self._writer,
            ("config", "set", "client-output-buffer-limit", "pubsub 0 0 0"),
            ("client", "tracking", "on", "redirect", listener_id, "bcast", "noloop"),
        )

    async def changed_names(self) -> set[bytes]:
        """Gives the names of the keys that were written since the last call. Redis does not say in which database."""
        names: set[bytes] = set()
        async with self._lock:
            # Redis reports at the end of a turn of its event loop, so the second ping must come in a later turn.
            await _ask(self._writer, ("ping",))
            await self._listener.send_command("ping")
            while (message := await self._listener.read_response())[0] != b"pong":
                names.update(message[2] or ())
        return names

    async def write(self, commands: Iterable[tuple[int, Command]]) -> None:
        """Runs each command in the database of that number, all at once, and sends the service no event for them."""
        batch: list[Command] = []
        selected = None
        for number, command in commands:
            batch += [command] if number == selected else [("select", number), command]
            selected = number
        if not batch:
            return
        async with self._lock:
            ((_, events),) = await _ask(self._writer, ("config", "get", _EVENTS))
            if events:
                batch = [("config", "set", _EVENTS, ""), *batch, ("config", "set", _EVENTS, events)]
            *_, answers = await _ask(self._writer, ("multi",), *batch, ("exec",))
        if error := next((answer for answer in answers if isinstance(answer, Exception)), None):
            raise error


async def _ask(connection: Any, *commands: Command) -> list[Any]:
    await connection.send_packed_command(connection.pack_commands(commands))
    return [await connection.read_response() for _ in commands]


@contextlib.asynccontextmanager
async def own_connections(client: Any, count: int) -> AsyncIterator[list[Any]]:
    """Gives connections to the client's server that are outside its pool."""
    pool = client.connection_pool
    wanted = ("host", "port", "password", "redis_connect_func")
    settings = {name: pool.connection_kwargs[name] for name in wanted}
    async with contextlib.AsyncExitStack() as stack:
        connections = [pool.connection_class(**settings, protocol=2, socket_timeout=30) for _ in range(count)]
        for connection in connections:
            stack.push_async_callback(connection.disconnect, nowait=True)
        yield connections
