"""Finds the columns that a statement pins to known values, such as `id` in `where id = $1`."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
from pglast import parser

_Value = str | int
"""A constant, or the number of a parameter."""


@functools.lru_cache(maxsize=4096)
def fixed_columns(text: str) -> tuple[tuple[str, list[_Value]], ...]:
    """The columns that have one of a few values in every row that the statement touches, both before and after it."""
    tree = parser.parse_sql_json(text)
    statements = msgspec.json.decode(tree).get("stmts", [])
    if len(statements) != 1 or tree.count('"relname"') != 1 or '"onConflictClause"' in tree:
        return ()
    ((kind, node),) = statements[0]["stmt"].items()
    if kind == "InsertStmt":
        rows = node.get("selectStmt", {}).get("SelectStmt", {}).get("valuesLists", [])
        names = [each["ResTarget"]["name"] for each in node.get("cols", [])]
        found = list(zip(names, zip(*(row["List"]["items"] for row in rows), strict=False), strict=False))
    elif '"SubLink"' in tree or '"withClause"' in tree or '"RangeSubselect"' in tree:
        return ()
    else:
        assigned = {each["ResTarget"]["name"] for each in node["targetList"]} if kind == "UpdateStmt" else set()
        found = [each for each in _equalities(node.get("whereClause", {})) if each[0] not in assigned]
    known = ((name, [value for value in map(_value, nodes) if value is not None], len(nodes)) for name, nodes in found)
    return tuple((name, values) for name, values, count in known if len(values) == count)


def _equalities(node: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if node.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        for each in node["BoolExpr"]["args"]:
            yield from _equalities(each)
    test = node.get("A_Expr", {})
    is_equality = test.get("kind") in ("AEXPR_OP", "AEXPR_IN") and test["name"] == [{"String": {"sval": "="}}]
    if is_equality and "ColumnRef" in test["lexpr"]:
        name = test["lexpr"]["ColumnRef"]["fields"][-1].get("String", {}).get("sval", "")
        yield name, tuple(test["rexpr"]["List"]["items"]) if "List" in test["rexpr"] else (test["rexpr"],)


def _value(node: dict[str, Any]) -> _Value | None:
    node = node.get("TypeCast", {}).get("arg", node)
    if "ParamRef" in node:
        return int(node["ParamRef"].get("number", 0))
    constant = node.get("A_Const", {})
    if "ival" in constant:
        return str(constant["ival"]["ival"]) if "ival" in constant["ival"] else None
    return str(constant["sval"].get("sval", "")) if "sval" in constant else None
