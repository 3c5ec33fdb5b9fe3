"""Tells when two statements on one table cannot meet, because each names rows that the other does not."""

import re

from loadgen.commands.explore.outcome import Step
from loadgen.stores.access import Catalogue
from loadgen.stores.postgres.fixed_columns import fixed_columns
from loadgen.stores.postgres.sql import read_sql
from loadgen.stores.tokens import looks_random
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import is_control, shape

_NUMBER = re.compile(r"-?[1-9]\d*|0")
_NAME = re.compile(r"[a-z][a-z\d_:-]{2,}")
_TOKEN = re.compile(r"[a-z\d_-]{20,}")
# It may come from the clock, and then be the same in two requests that overlap.
_LONG_NUMBER = re.compile(r"\d{8}")
_ALIASES = frozenset({"true", "false", "yes", "off", "now", "today", "tomorrow", "yesterday", "inf", "infinity"})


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
        for name, values in fixed_columns(wire.text)
        if all(isinstance(each, str) or each in parameters for each in values)
    }
