"""What an SQL text does, by Postgres's own parser."""

import functools
import re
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
_MOST_KEPT = 2048
_Nodes = list[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Sql:
    """`shown` has a ? for each constant, and `shape` is equal for texts that differ only in their values.

    `verbs` has one entry for each statement in the text. Tables are named without their schema, and `functions` are
    those that it calls. `locks` is set by FOR UPDATE and its kin, and by LOCK TABLE. `assigned` are the columns that
    it gives values to, with "*" for all, and it `removes` rows if any part of it can. What a view, a trigger or a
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
    assigned: frozenset[str] = frozenset()
    removes: bool = False


_by_shown: dict[str, Sql] = {}


@functools.lru_cache(maxsize=1024)
def read_sql(text: str) -> Sql:
    """Some drivers put the values in the text. Such texts are seldom equal, but need to be parsed only once."""
    shown = without_values(text)
    if sql := _by_shown.get(shown):
        return sql
    if (sql := _parse(text, shown)).parsed and len(_by_shown) < _MOST_KEPT:
        _by_shown[shown] = sql
    return sql


def _parse(text: str, shown: str) -> Sql:
    from pglast import parser  # Slow to import, and most runs read no SQL.

    try:
        statements = [each["stmt"] for each in msgspec.json.decode(parser.parse_sql_json(text)).get("stmts", [])]
        shape, nodes = parser.fingerprint(text), _nodes(statements)
    except (parser.ParseError, RecursionError, ValueError, msgspec.DecodeError):
        return Sql(shown, shown)
    tables = {node["relname"] for _, node in nodes if "relname" in node}
    writes = frozenset(name for kind, node in nodes for name in _written(kind, node))
    return Sql(
        shown,
        shape,
        parsed=True,
        verbs=tuple(_verb(*next(iter(statement.items()))) for statement in statements),
        reads=frozenset(tables - _own_names(nodes)) | writes,
        writes=writes,
        functions=frozenset(node["funcname"][-1]["String"]["sval"] for kind, node in nodes if kind == "FuncCall"),
        locks=any(kind in ("LockingClause", "LockStmt") for kind, _ in nodes),
        assigned=frozenset(name for kind, node in nodes for name in _assigned(kind, node)),
        removes=any(kind in ("DeleteStmt", "TruncateStmt", "MergeStmt") for kind, _ in nodes),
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


def _nodes(tree: Any) -> _Nodes:
    found: list[tuple[str, Any]] = [("", tree)]
    for _, value in found:
        items = value.items() if isinstance(value, dict) else (("", each) for each in value)
        found += [each for each in items if isinstance(each[1], dict | list)]
    return [each for each in found if isinstance(each[1], dict)]


def _own_names(nodes: _Nodes) -> set[str]:
    """Those that WITH defines. In `with stock as (select * from stock)`, though, a table of that name is read."""
    names: set[str] = set()
    tables = {node["relname"] for _, node in nodes if "schemaname" in node and "relname" in node}
    for clause in (node for _, node in nodes if "ctes" in node):
        for each in (each["CommonTableExpr"] for each in clause["ctes"]):
            if not clause.get("recursive"):
                tables |= {node["relname"] for _, node in _nodes(each) if "relname" in node} - names
            names.add(each["ctename"])
    return names - tables


def _assigned(kind: str, node: dict[str, Any]) -> list[str]:
    if kind in ("UpdateStmt", "onConflictClause"):
        return [each["ResTarget"]["name"] for each in node.get("targetList", [])]
    if kind == "InsertStmt" and "cols" in node:
        return [each["ResTarget"]["name"] for each in node["cols"]]
    return ["*"] if kind != "DeleteStmt" and _written(kind, node) else []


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
