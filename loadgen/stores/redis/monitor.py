"""Hears what Lua scripts publish, which no command on the wire shows.

A subscriber of ours would change the number that PUBLISH returns. MONITOR changes nothing.
"""

import ast
import re
import secrets
from typing import Any

from loadgen.stores.snapshots import Change
from loadgen.stores.wire import as_text

_QUOTED = r'("(?:[^"\\]|\\.)*")'
_PUBLISHED = re.compile(rf'\S+ \[\d+ lua\] "s?publish" {_QUOTED} {_QUOTED}'.encode(), re.IGNORECASE)


class Monitor:
    """`client` is any other connection to the same server."""

    def __init__(self, connection: Any, client: Any) -> None:
        self._connection, self._client = connection, client
        self._has_begun = False
        self._heard: list[Change] = []

    async def heard(self) -> list[Change]:
        if self._has_begun:
            await self._client.echo(token := secrets.token_hex().encode())
            while token not in (line := await self._connection.read_response()):
                if found := _PUBLISHED.fullmatch(line):
                    channel, message = (as_text(ast.literal_eval(f"b{each.decode()}")) for each in found.groups())
                    self._heard.append(Change.message("redis", channel, message))
        return list(self._heard)

    async def forget(self) -> None:
        """It begins only now, so that it need not hear all the keys being read for the first mark."""
        await self.heard()
        self._heard.clear()
        if not self._has_begun:
            await self._connection.send_command("monitor")
            self._has_begun = bool(await self._connection.read_response())
