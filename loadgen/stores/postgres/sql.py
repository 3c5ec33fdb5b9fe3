"""What an SQL text does. Queries are parsed by sqlglot, and the commands that it does not know are matched here."""

import functools
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from loadgen.stores.postgres.sql_outline import NAME, generalised, name_of, outlines
from loadgen.stores.postgres.sql_tokens import UnreadableSql
from loadgen.stores.postgres.sql_tokens import without_values as without_values

Verb = Literal["begin", "commit", "rollback", "savepoint", "select", "insert", "update", "delete", "setting", "other"]

_WORK = r"(?: work| transaction)?"
_MODES = (
    r"(?:(?: ,)? (?:isolation level (?:serializable|repeatable read|read (?:un)?committed)"
    r"|read only|read write|(?:not )?deferrable))*"
)
# These commands touch no table. The group "label" is a name or a setting's value, which is no part of the shape.
_WITHOUT_TABLES: list[tuple[Verb, str]] = [
    ("begin", rf"(?:begin{_WORK}|start transaction){_MODES}"),
    ("commit", rf"(?:commit|end){_WORK}(?: and(?: no)? chain)?"),
    ("rollback", rf"(?:rollback|abort){_WORK}(?: and(?: no)? chain)?"),
    ("savepoint", rf"(?:savepoint|(?:release|rollback{_WORK} to)(?: savepoint)?) (?P<label>{NAME})"),
    ("savepoint", r"(?:prepare transaction|commit prepared|rollback prepared) 0"),
    ("setting", r"(?:close|deallocate(?: prepare)?) all|unlisten \*|discard (?:all|plans|sequences|temp|temporary)"),
    ("setting", rf"(?:close|deallocate(?: prepare)?|listen|unlisten) (?P<label>{NAME})"),
    ("setting", rf"set(?: local| session)? {NAME}(?: \. {NAME})* (?:=|to) (?!default$)(?P<label>.+)"),
    ("setting", r"(?:set(?! constraints\b)|reset|show) .+|set constraints all (?:deferred|immediate)"),
    ("other", rf"notify (?P<label>{NAME}(?: , 0)?)"),
    ("other", rf"(?:fetch|move)(?: [-+\w]+)*? (?P<label>{NAME})"),
    ("other", r"do(?: language \S+)? 0(?: language \S+)?|checkpoint|drop (?:table|view|index|sequence) .+"),
]
_TABLE = rf"(?:only )?(?:{NAME} \. )*({NAME})(?: \*)?"
_TABLES = rf"(?P<tables>{_TABLE}(?: , {_TABLE})*)"
_COLUMNS = r"(?: \( [^()]+ \))?"
_CREATE = r"create(?: or replace)?(?: temp| temporary| unlogged)? (?:table|view|materialized view)(?: if not exists)?"
# These commands name tables, or hold a query, or both.
_WITH_TABLES: list[tuple[Verb, str]] = [
    ("delete", rf"truncate(?: table)? {_TABLES}(?: (?:restart|continue) identity)?(?: cascade| restrict)?"),
    ("insert", rf"copy(?: binary)? {_TABLES}{_COLUMNS} from (?!.* where ).+"),
    ("select", rf"copy(?: binary)? {_TABLES}{_COLUMNS} to .+"),
    ("select", r"copy \( (?P<query>.+) \) to (?:stdout|program|0)\b.*"),
    ("setting", rf"set constraints {_TABLES} (?:deferred|immediate)"),
    ("other", rf"lock(?: table)? {_TABLES}(?: in [a-z ]+ mode)?(?: nowait)?"),
    ("other", rf"declare (?P<label>{NAME})(?: \w+)*? cursor(?: with(?:out)? hold)? for (?P<query>.+)"),
    ("other", rf"prepare (?P<label>{NAME})(?: \( .+? \))? as (?P<query>.+)"),
    ("other", rf"execute (?P<label>{NAME})(?: (?P<values>\( .+ \)))?"),
    ("other", rf"call (?:{NAME} \. )*{NAME} (?:\( \)|\( (?P<values>.+) \))"),
    ("other", r"explain(?: \( (?!select\b)[^()]+ \)| analy[sz]e| verbose)* (?P<query>.+)"),
    ("other", rf"(?:vacuum|analy[sz]e){_COLUMNS}(?: (?:full|freeze|verbose|analy[sz]e)\b)*(?: {_TABLES}{_COLUMNS})?"),
    ("other", rf"refresh materialized view(?: concurrently)? {_TABLES}(?: with(?: no)? data)?"),
    ("other", rf"{_CREATE} {_TABLES}{_COLUMNS}(?: on commit \w+(?: rows)?)? as (?P<query>.+?)(?: with(?: no)? data)?"),
    ("other", rf"{_CREATE} {_TABLES} (?P<definition>(?!.* as (?!\( (?!select|with)|identity))(?:\(|partition of).+)"),
    ("other", rf"alter table(?: if exists)? (?!all ){_TABLES} (?P<definition>.+)"),
    ("other", rf"create(?: unique)? index(?: \S+)*? on {_TABLES} (?P<definition>.+)"),
]
_RELATED_TABLE = (
    rf"(?:\breferences|[(,] like|\bpartition of|\b(?:attach|detach) partition|\binherit(?! not\b)) {_TABLE}"
)
_QUERY_STARTS = frozenset({"select", "insert", "update", "delete", "merge", "with", "values", "table", "("})
_QUERY_VERBS: dict[str, Verb] = {"insert": "insert", "update": "update", "merge": "update", "delete": "delete"}
_MOST_KEPT = 2048


@dataclass(frozen=True)
class Sql:
    """`shown` has a ? for each constant, and `shape` is equal for texts that differ only in their values.

    `verbs` has one entry for each statement in the text. Tables are named without their schema, and `functions` are
    those that it calls by name. `locks` is set by FOR UPDATE and its kin, and by LOCK TABLE. `assigned` are the columns
    that it gives values to, with "*" for all, and it `removes` rows if any part of it can. What a view, a trigger or a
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
    """Some drivers put the values in the text. Such texts are seldom equal, but need to be read only once."""
    shown = without_values(text)
    if sql := _by_shown.get(shown):
        return sql
    if (sql := _read_text(text, shown)).parsed and len(_by_shown) < _MOST_KEPT:
        _by_shown[shown] = sql
    return sql


def _read_text(text: str, shown: str) -> Sql:
    try:
        parts = [_read_statement(generalised(each)) for each in outlines(text)[0]]
    except UnreadableSql:
        return Sql(shown, shown)
    shape = hashlib.blake2b(";".join(each.shape for each in parts).encode(), digest_size=8).hexdigest()
    if not all(each.parsed for each in parts):
        return Sql(shown, shape)
    return Sql(
        shown,
        shape,
        parsed=True,
        verbs=tuple(verb for each in parts for verb in each.verbs),
        reads=_union(each.reads | each.writes for each in parts),
        writes=_union(each.writes for each in parts),
        functions=_union(each.functions for each in parts),
        locks=any(each.locks for each in parts),
        assigned=_union(each.assigned for each in parts),
        removes=any(each.removes for each in parts),
    )


@functools.lru_cache(maxsize=_MOST_KEPT)
def _read_statement(outline: str) -> Sql:
    try:
        return _read_query(outline) if outline.partition(" ")[0] in _QUERY_STARTS else _read_command(outline)
    except UnreadableSql:
        return Sql("", outline)


def _read_query(outline: str) -> Sql:
    from loadgen.stores.postgres import sql_parser, sql_tree  # sqlglot is slow to import, and most runs read no SQL.

    tree = sql_parser.parse(outline)
    changes = sql_tree.changes(tree)
    return Sql(
        "",
        outline,
        parsed=True,
        verbs=(_QUERY_VERBS.get(tree.key, "select"),),
        reads=frozenset(sql_tree.read_tables(tree)),
        writes=frozenset(map(sql_tree.changed_table, changes)),
        functions=frozenset(sql_tree.functions(tree, outline)),
        locks=sql_tree.locks_rows(tree),
        assigned=_union(map(sql_tree.assigned_columns, changes)),
        removes=any(each.key in ("delete", "merge") for each in changes),
    )


def _read_command(outline: str) -> Sql:
    for verb, pattern in _WITHOUT_TABLES + _WITH_TABLES:
        if match := re.fullmatch(pattern, outline):
            return _matched_command(verb, match)
    raise UnreadableSql


def _matched_command(verb: Verb, match: re.Match[str]) -> Sql:
    outline, parts = match.string, match.groupdict("")
    query = f"select coalesce ( {parts['values']} )" if parts.get("values") else parts.get("query")
    sql = _read_query(query) if query else Sql("", "", parsed=True)
    definition = parts.get("definition", "")
    if " inherits (" in definition:
        raise UnreadableSql
    tables = frozenset(
        map(name_of, re.findall(_TABLE, parts.get("tables", "")) + re.findall(_RELATED_TABLE, definition))
    )
    if verb in ("insert", "delete"):
        sql = replace(sql, writes=tables, assigned=frozenset("*"), removes=verb == "delete")
    return replace(
        sql,
        shape=outline[: match.start("label")] + outline[match.end("label") :] if "label" in parts else outline,
        verbs=(verb,),
        reads=sql.reads | tables,
        # In a definition, a call is not told from the other words that come before a bracket.
        functions=sql.functions | set(map(name_of, re.findall(rf"(?<!\S)({NAME}) \(", definition))),
        locks=sql.locks or outline.startswith("lock "),
    )


def _union(sets: Iterable[Iterable[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)
