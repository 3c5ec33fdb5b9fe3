"""Tells when two statements on one table cannot meet, because each names rows that the other does not."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from pglast import parser

from loadgen.analysis.attribution import is_control, shape
from loadgen.exploring.access import Catalogue
from loadgen.exploring.outcome import Step
from loadgen.exploring.words import looks_random
from loadgen.tap.sql import read_sql
from loadgen.tap.step import WireStep

_NUMBER = re.compile(r"-?[1-9]\d*|0")
_NAME = re.compile(r"[a-z][a-z\d_:-]{2,}")
_TOKEN = re.compile(r"[a-z\d_-]{20,}")
# It may come from the clock, and then be the same in two requests that overlap.
_LONG_NUMBER = re.compile(r"\d{8}")
_ALIASES = frozenset({"true", "false", "yes", "off", "now", "today", "tomorrow", "yesterday", "inf", "infinity"})
_Value = str | int
"""A constant, or the number of a parameter."""


def can_meet(one: Step, other: Step, catalogue: Catalogue) -> bool:
    """It errs towards yes: whatever is not a plain statement on one table meets all that it conflicts with."""
    wires = one.seen.wire, other.seen.wire
    if not (shared := one.access.conflicts(other.access)) or any(map(is_control, wires)):
        return False
    if one.actor.task != other.actor.task and all(_changes_nothing(step, catalogue) for step in (one, other)):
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
    columns = catalogue.tables[table].columns
    ours, theirs = map(_known_columns, wires)
    telling = (ours.keys() & theirs.keys()) - {column.name for column in columns if column.computed}
    are_inserts = all(sql.verbs == ("insert",) for sql in sqls)
    if are_inserts or all(catalogue.can_collide(sql, table) for sql in sqls):
        if any(column.in_unique and not column.in_key for column in columns):
            return True
        telling &= {column.name for column in columns if column.in_key}
    return not any(all(_differ(our, their) for our in ours[name] for their in theirs[name]) for name in telling)


def _changes_nothing(step: Step, catalogue: Catalogue) -> bool:
    """A stamp would make every two tasks a pair. It still meets itself in one task, and any other write."""
    return step.only_reads or shape(step.seen.wire) in catalogue.stamps


def _differ(one: str, other: str) -> bool:
    """Only where no type has two such spellings for one value."""
    are_tokens = all(looks_random(each) and _TOKEN.fullmatch(each.lower()) for each in (one, other))
    one, other = one.lower(), other.lower()
    if not are_tokens and _LONG_NUMBER.search(one) and _LONG_NUMBER.search(other):
        return False
    if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other):
        return one != other
    are_names = _NAME.fullmatch(one) and _NAME.fullmatch(other) and not {one, other} & _ALIASES
    return bool(are_names or are_tokens) and one.replace("-", "") != other.replace("-", "")


def _known_columns(wire: WireStep) -> dict[str, list[str]]:
    parameters = {number: each for number, each in enumerate(wire.parameters, 1) if each is not None}
    return {
        name: [parameters[each] if isinstance(each, int) else each for each in values]
        for name, values in _fixed(wire.text)
        if all(isinstance(each, str) or each in parameters for each in values)
    }


@functools.lru_cache(maxsize=4096)
def _fixed(text: str) -> tuple[tuple[str, list[_Value]], ...]:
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
