"""Hears what a database's own functions and triggers send with NOTIFY, which no statement shows."""

import re

import asyncpg

from loadgen.stores.postgres.tables import SCHEMA
from loadgen.stores.snapshots import Change

_SENDERS = f"""
    select prosrc, array(select pg_get_triggerdef(t.oid) from pg_trigger t where tgfoid = p.oid)
    from pg_proc p join pg_namespace n on n.oid = pronamespace
    where nspname not in ('information_schema', '{SCHEMA}') and nspname !~ '^pg_' and prosrc ~* 'notify'
"""
_POSSIBLE_CHANNELS = [re.compile(each) for each in (r"\w{1,63}", r"(?<=')[^'\s]{1,63}(?=')", r'(?<=")[^"]{1,63}(?=")')]


class Listener:
    """There is no way to listen to all channels. It listens to each word in those functions and their triggers."""

    def __init__(self, connection: asyncpg.Connection) -> None:
        self._db, self._is_needed = connection, False
        self._heard: list[Change] = []

    async def begin(self) -> None:
        text = " ".join(part for body, triggers in await self._db.fetch(_SENDERS) for part in (body, *triggers))
        words = {word for each in _POSSIBLE_CHANNELS for word in each.findall(f"{text} {text.lower()}")}
        self._is_needed = bool(words)
        for channel in (*words, SCHEMA) if words else ():
            await self._db.add_listener(channel, self._hear)

    async def heard(self) -> list[Change]:
        if self._is_needed:  # Postgres delivers in order, so all earlier messages have come once our own has.
            await self._db.execute(f"notify {SCHEMA}")
        return list(self._heard)

    async def forget(self) -> None:
        await self.heard()
        self._heard.clear()

    def _hear(self, connection: object, sender: int, channel: str, payload: object) -> None:
        if channel != SCHEMA:
            self._heard.append(Change.message("postgres", channel, payload))
