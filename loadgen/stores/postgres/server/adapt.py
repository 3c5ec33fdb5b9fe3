"""Fits a script that was written for another server, with other roles and another database's name, to this one.

Every line keeps its number, so an error's line is that of the user's file.
"""

import codecs
import re
from dataclasses import dataclass

from loadgen.errors import UsageError
from loadgen.stores.postgres.server.psql_script import Piece

HEADER = "-- PostgreSQL database dump"


def _starts(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace(" ", r"\s+"), re.IGNORECASE | re.DOTALL | re.ASCII)


_NAME = r'(?:"(?:[^"]|"")+"|[^\s;"]+)'
_NEWER_SETTING = _starts(r"SET transaction_timeout\s*=\s*0\s*;")
_OF_THE_OLD_SERVER = _starts(
    r"(CREATE|DROP|ALTER|COMMENT ON) DATABASE\b",
    r"UPDATE pg_catalog\.pg_database\b",
    rf"ALTER ROLE {_NAME} IN DATABASE\b",
    r"(GRANT|REVOKE) [\w\s,]+ ON DATABASE\b",
    r"(SET|RESET) (SESSION AUTHORIZATION|default_tablespace)\b",
)
_DATABASE_SETTING = _starts(rf"ALTER DATABASE {_NAME} (SET .*)")
_CLEANS = _starts(r"DROP\b", r"ALTER (FOREIGN )?TABLE .* DROP (CONSTRAINT|DEFAULT)\b", r"SELECT pg_catalog\.lo_unlink")
_PUBLIC_SCHEMA = _starts(r'CREATE SCHEMA "?public"?;')
_OWNER = _starts(rf"ALTER .*\sOWNER TO {_NAME}\s*;")
_GRANT = _starts(r"(GRANT|REVOKE|ALTER DEFAULT PRIVILEGES)\b")
_NAMES_A_ROLE = _starts(_OWNER.pattern, _GRANT.pattern, r"CREATE (POLICY|USER MAPPING)\b")
_OUTSIDE_TRANSACTIONS = _starts(
    r"(VACUUM|CLUSTER|REINDEX|DISCARD ALL|ALTER SYSTEM)\b",
    r"(CREATE|DROP) (DATABASE|TABLESPACE|SUBSCRIPTION|(UNIQUE )?INDEX CONCURRENTLY)\b",
    r"ALTER (TYPE .*\sADD VALUE|TABLE .*\sCONCURRENTLY)\b",
    r"(DO|CREATE (OR REPLACE )?PROCEDURE)\b.*\bCOMMIT\s*;",
)
_ENCODING = _starts(r"(?:SET client_encoding\s*(?:=|TO)|SET NAMES|\\encoding)\s*'?([\w-]+)")
_ABSENT = "undefined_table OR undefined_object OR undefined_function OR undefined_column OR invalid_schema_name"
_MAKING_ROLES = (
    "DECLARE missing text; BEGIN LOOP BEGIN EXECUTE {}; EXIT; EXCEPTION WHEN undefined_object THEN "
    """missing := substring(SQLERRM from '^role "(.*)" does not exist$'); IF missing IS NULL THEN RAISE; END IF; """
    "EXECUTE format('CREATE ROLE %I', missing); END; END LOOP; END"
)


@dataclass
class Adapter:
    """Takes a script's pieces in order, with one character for each byte, and notes what running it takes."""

    name: str
    private: bool
    psql_restricts: bool
    is_dump: bool = False
    needs_psql: bool = False
    fits_a_transaction: bool = True
    _in_dump: bool = False
    _utf8: bool = True

    def adapt(self, piece: Piece) -> str:
        if piece.kind == "rows":
            self.needs_psql = True
            return piece.text
        self._require_utf8(piece)
        if piece.kind == "gap":
            self._read_comment(piece.text.strip())
            return piece.text
        if encoding := _ENCODING.match(piece.text):
            self._utf8 = encoding[1].upper() in ("UTF8", "UTF-8", "UNICODE")
            self.needs_psql |= not self._utf8
        text = self._command(piece) if piece.kind == "command" else self._statement(piece.text)
        return text + "\n" * (piece.text.count("\n") - text.count("\n"))

    def finish(self) -> None:
        """Constraints and indexes come last in a dump, so a part of one would restore, and behave differently."""
        if self._in_dump:
            raise UsageError(
                f"{self.name} is cut short: it lacks pg_dump's last line, `{HEADER} complete`. "
                "Dump it again, or add that line if you shortened it yourself."
            )

    def _require_utf8(self, piece: Piece) -> None:
        if self._utf8 and not piece.text.isascii():
            try:
                codecs.decode(piece.text.encode("latin-1"))
            except UnicodeDecodeError as error:
                line = piece.line + piece.text.count("\n", 0, error.start)
                raise UsageError(f"{self.name} is not UTF-8, on line {line}. Save it as UTF-8.") from None

    def _read_comment(self, comment: str) -> None:
        if comment == "-- PostgreSQL database cluster dump":
            raise UsageError(f"{self.name} is from pg_dumpall, and has many databases. Dump the one with pg_dump.")
        if comment in (HEADER, f"{HEADER} complete"):
            self.is_dump, self._in_dump = True, comment == HEADER

    def _command(self, piece: Piece) -> str:
        verb = piece.text.split()[0]
        if verb in ("\\restrict", "\\unrestrict"):
            if not self.psql_restricts:
                return ""
        elif verb in ("\\connect", "\\c") and self._in_dump:
            return ""
        elif verb in ("\\connect", "\\c") or (self._in_dump and verb != "\\encoding"):
            where = "pg_dump writes no such command" if self._in_dump else "setup= fills the scenario's database only"
            raise UsageError(f"{self.name}:{piece.line}: {where}. Remove the {verb[:20]}.")
        self.needs_psql = True
        # psql reads our copy, but runs in the folder of the user's file.
        return re.sub(r"^\\(ir|include_relative)\b", r"\\i", piece.text)

    def _statement(self, sql: str) -> str:
        if _NEWER_SETTING.match(sql):
            return ""
        if self._in_dump and (adapted := self._of_a_dump(sql)) is not None:
            return adapted
        if _OUTSIDE_TRANSACTIONS.match(sql):
            self.fits_a_transaction = False
        return _making_roles(sql) if self.private and _NAMES_A_ROLE.match(sql) else sql

    def _of_a_dump(self, sql: str) -> str | None:
        if self.private and (setting := _DATABASE_SETTING.match(sql)):
            return f"ALTER DATABASE postgres {setting[1]}"
        if _OF_THE_OLD_SERVER.match(sql):
            return ""
        if _CLEANS.match(sql):
            return _ignoring(_ABSENT, sql)
        if _PUBLIC_SCHEMA.match(sql):
            return _ignoring("duplicate_schema", sql)
        if _GRANT.match(sql):
            sql = sql.replace(",MAINTAIN", "", 1)  # Servers before 17 do not know it.
            if self.private:
                return _making_roles(sql)
        # An owner is not made up: without its memberships, which no dump has, its views and functions would be denied.
        if _GRANT.match(sql) or _OWNER.match(sql):
            return _ignoring("undefined_object OR insufficient_privilege", sql)
        return None


def _ignoring(conditions: str, sql: str) -> str:
    return f"DO $loadgen$ BEGIN EXECUTE {_quoted(sql)}; EXCEPTION WHEN {conditions} THEN NULL; END $loadgen$;"


def _making_roles(sql: str) -> str:
    """The server says which role it lacks, so no grammar of GRANT is needed here."""
    return f"DO $loadgen$ {_MAKING_ROLES.format(_quoted(sql))} $loadgen$;"


def _quoted(sql: str) -> str:
    return f"$loadgen_sql${sql} $loadgen_sql$"
