"""What an SQL text does, by Postgres's own parser."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

Verb = Literal["begin", "commit", "rollback", "savepoint", "select", "insert", "update", "delete", "setting", "other"]

_VERBS: dict[str, Verb] = {
    "SelectStmt": "select",
    "InsertStmt": "insert",
    "UpdateStmt": "update",
    "MergeStmt": "update",
    "DeleteStmt": "delete",
    "TruncateStmt": "delete",
    **dict.fromkeys(("VariableSetStmt", "VariableShowStmt", "DiscardStmt", "DeallocateStmt"), "setting"),
    **dict.fromkeys(("ListenStmt", "UnlistenStmt", "ClosePortalStmt", "ConstraintsSetStmt"), "setting"),
}
_TRANSACTION: dict[str, Verb] = {"BEGIN": "begin", "START": "begin", "COMMIT": "commit", "ROLLBACK": "rollback"}
_WRITING = frozenset({"InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"})
_CONSTANTS = frozenset({"SCONST", "USCONST", "BCONST", "XCONST", "ICONST", "FCONST"})
_COMMENTS = frozenset({"C_COMMENT", "SQL_COMMENT"})


@dataclass(frozen=True)
class Sql:
    """`shown` has a ? for each constant, and `shape` is equal for texts that differ only in their values.

    `verbs` has one entry for each statement in the text. Tables are named without their schema, and `functions` are
    those that it calls. `locks` is set by FOR UPDATE and its kin, and by LOCK TABLE. What a view, a trigger or a
    function touches is not seen, and nothing is known of a text that is not `parsed`.
    """

    shown: str
    shape: str
    parsed: bool = False
    verbs: tuple[Verb, ...] = ("other",)
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    functions: frozenset[str] = frozenset()
    locks: bool = False


@functools.lru_cache(maxsize=1024)
def read_sql(text: str) -> Sql:
    from pglast import parser  # Slow to import, and most runs read no SQL.

    shown = without_values(text)
    try:
        statements = [each["stmt"] for each in msgspec.json.decode(parser.parse_sql_json(text)).get("stmts", [])]
        shape, nodes = parser.fingerprint(text), list(_nodes(statements))
    except (parser.ParseError, RecursionError, ValueError, msgspec.DecodeError):
        return Sql(shown, shown)
    own_names = {node["ctename"] for kind, node in nodes if kind == "CommonTableExpr"}
    tables = {node["relname"] for _, node in nodes if "relname" in node}
    writes = frozenset(name for kind, node in nodes for name in _written(kind, node))
    return Sql(
        shown,
        shape,
        parsed=True,
        verbs=tuple(_verb(*next(iter(statement.items()))) for statement in statements),
        reads=frozenset(tables - own_names) | writes,
        writes=writes,
        functions=frozenset(node["funcname"][-1]["String"]["sval"] for kind, node in nodes if kind == "FuncCall"),
        locks=any(kind in ("LockingClause", "LockStmt") for kind, _ in nodes),
    )


def without_values(text: str) -> str:
    """On one line, with no comment. A text that is cut short inside a value is given up to its first value."""
    from pglast import parser

    try:
        tokens = parser.scan(text)
    except parser.ParseError:
        return " ".join(re.split(r"['\d]|\$\w*\$|/\*|--", text, maxsplit=1)[0].split()) + " ..."
    pieces, position = [], 0
    for token in tokens:
        if token.name not in _COMMENTS:
            word = "?" if token.name in _CONSTANTS else text[token.start : token.end + 1]
            pieces.append(" " * (0 < position < token.start) + word)
            position = token.end + 1
    return "".join(pieces)


def _nodes(value: Any, kind: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict):
        yield kind, value
    for name, item in value.items() if isinstance(value, dict) else (("", each) for each in value):
        if isinstance(item, dict | list):
            yield from _nodes(item, name)


def _written(kind: str, node: dict[str, Any]) -> list[str]:
    if kind in _WRITING or (kind == "CopyStmt" and node.get("is_from")):
        return [node["relation"]["relname"]]
    return [each["RangeVar"]["relname"] for each in node["relations"]] if kind == "TruncateStmt" else []


def _verb(kind: str, node: dict[str, Any]) -> Verb:
    if kind == "TransactionStmt":
        return _TRANSACTION.get(node["kind"].removeprefix("TRANS_STMT_"), "savepoint")
    if kind == "CopyStmt":
        return "insert" if node.get("is_from") else "select"
    return _VERBS.get(kind, "other")
