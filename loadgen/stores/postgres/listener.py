"""Hears what a database's own functions and triggers send with NOTIFY, which no statement shows."""

import re
from collections.abc import Set

import asyncpg

from loadgen.stores.postgres.tables import SCHEMA, name_sql
from loadgen.stores.snapshots import Change

_SENDERS = f"""
    select proname, prosrc, array(select pg_get_triggerdef(t.oid) from pg_trigger t where tgfoid = p.oid), array(
        select {name_sql("c", "s")} from pg_trigger t join pg_class c on c.oid = tgrelid
        join pg_namespace s on s.oid = relnamespace where tgfoid = p.oid)
    from pg_proc p join pg_namespace n on n.oid = pronamespace
    where nspname not in ('information_schema', '{SCHEMA}') and nspname !~ '^pg_' and prosrc ~* 'notify'
"""
_POSSIBLE_CHANNELS = [re.compile(each) for each in (r"\w{1,63}", r"(?<=')[^'\s]{1,63}(?=')", r'(?<=")[^"]{1,63}(?=")')]
_CHANNEL = re.compile(r"pg_notify\s*\(([^,]*)", re.IGNORECASE)
_SPELT_OUT = re.compile(r"\s*('[^']*'|tg_table_name|tg_name|tg_argv\[\d+\])(\s*::\s*\w+)?\s*", re.IGNORECASE)
_WORKED_OUT = "this function works out the channel of its NOTIFY as it runs, so that nobody can listen for it"


class Listener:
    """There is no way to listen to all channels. It listens to each word in those functions and their triggers.

    `prefix` begins the names in this database.
    """

    def __init__(self, connection: asyncpg.Connection, prefix: str) -> None:
        self._db, self._prefix, self._is_needed = connection, prefix, False
        self._heard: list[Change] = []
        self._inaudible: dict[str, list[str]] = {}
        """The functions whose channels cannot be known, each with the tables whose triggers call it."""

    async def begin(self) -> None:
        senders = await self._db.fetch(_SENDERS, self._prefix)
        for name, body, _, tables in senders:
            if not all(map(_SPELT_OUT.fullmatch, _CHANNEL.findall(body))):
                self._inaudible[f"{self._prefix}{name}()"] = tables
        text = " ".join(part for _, body, triggers, _ in senders for part in (body, *triggers))
        words = {word for each in _POSSIBLE_CHANNELS for word in each.findall(f"{text} {text.lower()}")}
        self._is_needed = bool(words)
        for channel in (*words, SCHEMA) if words else ():
            await self._db.add_listener(channel, self._hear)

    async def heard(self) -> list[Change]:
        if self._is_needed:  # Postgres delivers in order, so all earlier messages have come once our own has.
            await self._db.execute(f"notify {SCHEMA}")
        return list(self._heard)

    def unheard(self, changed_tables: Set[str]) -> dict[str, str]:
        """Gives the reason for each function that may have sent something unheard."""
        own = self._inaudible.items()
        return {name: _WORKED_OUT for name, tables in own if not tables or not changed_tables.isdisjoint(tables)}

    async def forget(self) -> None:
        await self.heard()
        self._heard.clear()

    def _hear(self, connection: object, sender: int, channel: str, payload: object) -> None:
        if channel != SCHEMA:
            self._heard.append(Change.message("postgres", channel, payload))
