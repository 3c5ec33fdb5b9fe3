"""Tells when two statements on one table cannot meet, because each names rows that the other does not."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from pglast import parser

from loadgen.analysis.attribution import is_control
from loadgen.exploring.access import Catalogue
from loadgen.exploring.outcome import Step
from loadgen.tap.sql import read_sql
from loadgen.tap.step import WireStep

_NUMBER = re.compile(r"-?[1-9]\d*|0")
_NAME = re.compile(r"[a-z][a-z\d_:-]{2,}")
_ALIASES = frozenset({"true", "false", "yes", "off", "now", "today", "tomorrow", "yesterday", "inf", "infinity"})
_Value = str | int
"""A constant, or the number of a parameter."""


def can_meet(one: Step, other: Step, catalogue: Catalogue) -> bool:
    """It errs towards yes: whatever is not a plain statement on one table meets all that it conflicts with."""
    wires = one.seen.wire, other.seen.wire
    if not (shared := one.access.conflicts(other.access)) or any(map(is_control, wires)):
        return False
    if wires[0].store != "postgres" or len(shared) > 1 or any(wire.cut for wire in wires):
        return True
    ((_, table),) = shared
    sqls = [read_sql(wire.text) for wire in wires]
    if not all(sql.parsed and catalogue.is_plain(sql) for sql in sqls) or table not in catalogue.tables:
        return True
    if any(table in catalogue.dependants(sql) for sql in sqls):
        return True
    if not all(table in sql.reads for sql in sqls):  # One only refers to it by a foreign key.
        return any(table in sql.reads and (sql.locks or sql.removes) for sql in sqls)
    if all(sql.verbs == ("insert",) for sql in sqls) or all(catalogue.can_collide(sql, table) for sql in sqls):
        return True
    ours, theirs = map(_known_columns, wires)
    computed = {column.name for column in catalogue.tables[table].columns if column.computed}
    return not any(_differ(ours[name], theirs[name]) for name in (ours.keys() & theirs.keys()) - computed)


def _differ(one: str, other: str) -> bool:
    """Only where no type has two such spellings for one value."""
    one, other = one.lower(), other.lower()
    if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other):
        return one != other
    are_names = _NAME.fullmatch(one) and _NAME.fullmatch(other) and not {one, other} & _ALIASES
    return bool(are_names) and one.replace("-", "") != other.replace("-", "")


def _known_columns(wire: WireStep) -> dict[str, str]:
    parameters = dict(enumerate(wire.parameters, 1))
    values = ((name, parameters.get(each) if isinstance(each, int) else each) for name, each in _fixed(wire.text))
    return {name: value for name, value in values if value is not None}


@functools.lru_cache(maxsize=4096)
def _fixed(text: str) -> tuple[tuple[str, _Value], ...]:
    """The columns that have one value in every row that the statement touches, both before and after it."""
    tree = parser.parse_sql_json(text)
    statements = msgspec.json.decode(tree).get("stmts", [])
    if len(statements) != 1 or tree.count('"relname"') != 1 or '"onConflictClause"' in tree:
        return ()
    ((kind, node),) = statements[0]["stmt"].items()
    if kind == "InsertStmt":
        rows = node.get("selectStmt", {}).get("SelectStmt", {}).get("valuesLists", [])
        names = [each["ResTarget"]["name"] for each in node.get("cols", [])]
        found = list(zip(names, map(_value, rows[0]["List"]["items"]), strict=False)) if len(rows) == 1 else []
    elif '"SubLink"' in tree or '"withClause"' in tree or '"RangeSubselect"' in tree:
        return ()
    else:
        assigned = {each["ResTarget"]["name"] for each in node["targetList"]} if kind == "UpdateStmt" else set()
        found = [(name, value) for name, value in _equalities(node.get("whereClause", {})) if name not in assigned]
    return tuple((name, value) for name, value in found if value is not None)


def _equalities(node: dict[str, Any]) -> Iterator[tuple[str, _Value | None]]:
    if node.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        for each in node["BoolExpr"]["args"]:
            yield from _equalities(each)
    test = node.get("A_Expr", {})
    if test.get("kind") == "AEXPR_OP" and test["name"] == [{"String": {"sval": "="}}] and "ColumnRef" in test["lexpr"]:
        yield test["lexpr"]["ColumnRef"]["fields"][-1].get("String", {}).get("sval", ""), _value(test["rexpr"])


def _value(node: dict[str, Any]) -> _Value | None:
    node = node.get("TypeCast", {}).get("arg", node)
    if "ParamRef" in node:
        return int(node["ParamRef"].get("number", 0))
    constant = node.get("A_Const", {})
    if "ival" in constant:
        return str(constant["ival"]["ival"]) if "ival" in constant["ival"] else None
    return str(constant["sval"].get("sval", "")) if "sval" in constant else None
