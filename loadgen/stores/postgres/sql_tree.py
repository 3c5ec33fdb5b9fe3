"""Parses the outline of a query with sqlglot, and finds in the tree what it touches.

sqlglot reads many dialects at once. It renames the functions that it knows, takes some names for another database's
keywords, and takes some keywords for names. So it is given each name in a disguise that it cannot know, and a tree in
which a reserved word became a name is refused.
"""

import logging
import re
from collections.abc import Iterator

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres

from loadgen.stores.postgres.sql_outline import NAME, TYPE, name_of
from loadgen.stores.postgres.sql_tokens import UnreadableSql

# Its warnings quote the statement.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

_RESERVED = frozenset(
    """all and any array as asc asymmetric case cast collate constraint create cross current_date current_time
    current_timestamp current_user default desc distinct do else end except false fetch for from full group having ilike
    in inner intersect into is isnull join lateral like limit localtime localtimestamp natural not notnull null offset
    on only or order outer overlaps placing returning select similar some symmetric table tablesample then to true union
    using variadic when where window with""".split()
)
# Each pattern is syntax by which Postgres calls one of its own functions.
_IMPLIED_CALLS = {
    **{each: rf" {each} \(" for each in ("extract", "overlay", "position", "substring", "overlaps")},
    "btrim": r" trim \( (?!leading |trailing )",
    "ltrim": r" trim \( leading ",
    "rtrim": r" trim \( trailing ",
    "is_normalized": " is (not )?normalized",
    "timezone": " at time zone ",
    "like_escape": r" escape \d",
    "similar_to_escape": " similar to ",
}
# These look like calls, but are syntax to Postgres.
_NOT_FUNCTIONS = frozenset({"coalesce", "greatest", "grouping", "least", "nullif", "row"})
# Any other word is a keyword only in one of these phrases, and elsewhere is a name.
_PHRASES = re.compile(
    rf"""(?<!\S)(?<!\.\ )(?:
        insert(?=\ into\b) | delete(?=\ from\b) | merge(?=\ into\b) | (?:^|(?<=[()]\ ))update(?=\ [a-z_"])(?!\ from\b)
        | (?:do|then)\ (?:nothing|update\ set|delete|insert) | (?<![(,]\ )set(?=\ \(|\ {NAME}\ [=.\[])
        | values(?=\ \() | default\ values | on\ conflict(?=\ \(|\ do\b|\ on\b) | when(?:\ not)?\ matched
        | by\ (?:source|target)(?=\ then\b|\ and\b) | with\ recursive | as(?:\ not)?\ materialized(?=\ \()
        | (?:order|group|partition)\ by | nulls\ (?:first|last) | (?:left|right)(?=\ outer\b|\ join\b)
        | for\ (?:update|no\ key\ update|share|key\ share)(?:\ of)? | skip\ locked | (?<![(,.]\ )nowait(?=$|\ \)|\ limit)
        | with\ ordinality
        | (?<=\)\ )(?:over|filter(?=\ \()|within\ group) | (?:rows|range|groups)(?:\ between|\ unbounded|(?=\ \d))
        | (?:unbounded\ )?(?:preceding|following)(?=\ and\b|\ \)) | current\ row | grouping\ sets
        | (?<=by\ )(?:rollup|cube)(?=\ \() | at\ time\ zone | between | exists(?=\ \()
        | is(?:\ not)?\ unknown | (?<=trim\ \(\ )(?:both|leading|trailing)
        | (?:extract|overlay|position|substring|trim)(?=\ \()
    )(?!\S)""",
    re.VERBOSE,
)
# Any other word that stands before a value is its type, as in `date '2024-01-01'`.
_BEFORE_VALUES = _RESERVED.union("between both by first groups leading next range rows trailing zone".split())
_UNIT = r"(?:year|month|day|hour|minute|second)\b"
# What does not bear on tables or rows, and what sqlglot cannot read, is put in simpler words.
_SIMPLER = [
    (re.compile(pattern), simpler)
    for pattern, simpler in (
        (rf":: {TYPE}", ":: int"),
        (rf" as (?!select\b){TYPE} \)", " as int )"),
        (rf" interval (\d+)(?: {_UNIT}(?: to {_UNIT})?)?", r" \1 :: int"),
        (r" with(?:out)? time zone\b|(?<= double) precision\b|(?<= character) varying\b", ""),
        (r" escape (\d+)", r" + \1"),
        (rf" (?!(?:{'|'.join(sorted(_BEFORE_VALUES))}) )[a-z_]\w* (\d+)", r" \1 :: int"),
        (r"([-+*/<>=~]| i?like) (?:all|some) \(", r"\1 any ("),
        (r" operator \( (?:\w+ \. )?\S+ \)", " +"),
        (r" (?!(?:[*<>=-]|[<>!:]=|<>|=>) )[-+*/<>=~!@#%^&|`?]+(?= )", " +"),
        (r"(?<! \.)(?<! as) (?:user|current_role|session_user|system_user|current_catalog)\b", " current_user"),
        (r"(?<! \.)(?<! as) current_schema\b(?! \()", " current_user"),
        (rf" where current of {NAME}", ""),
        (r" overriding (?:system|user|current_user) value\b", ""),
        (r" into (?:temp|temporary|unlogged)(?: table)? (?!(?:from|values|select|as|default)\b)(?=[a-z_\"])", " into "),
        (r" (offset (?:\d+|\( \d+(?: :: int)? \))) rows?\b", r" \1"),
        (r" fetch (?:first|next)(?: \d+| \( \d+(?: :: int)? \))? rows? (?:only|with ties)\b", " limit 0"),
        (r"(^|[()] |\b(?:union|all|except|intersect) )table ", r"\1select * from "),
    )
]
_DISGUISE = "name_"
_WRITING = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
# sqlglot backtracks, and on some nestings would take for ever. Plain SQL needs about one node for each word.
_MOST_NODES_PER_WORD = 20


def parse(outline: str) -> exp.Expr:
    for pattern, simpler in _SIMPLER:
        outline = pattern.sub(simpler, outline)
    words = list(_disguised(outline))
    text, dialect = " ".join(words), Postgres()
    try:
        (tree,) = dialect.parser(max_nodes=_MOST_NODES_PER_WORD * len(words)).parse(dialect.tokenize(text), text)
    except Exception as error:  # Odd input also ends in errors that are not sqlglot's own.
        raise UnreadableSql from error
    if not isinstance(tree, (exp.Query, exp.Values, *_WRITING)) or tree.find(exp.Command):
        raise UnreadableSql
    if any(each.name in _RESERVED - {"default"} for each in tree.find_all(exp.Identifier)):
        raise UnreadableSql
    return tree


def _disguised(outline: str) -> Iterator[str]:
    in_phrases = {place for phrase in _PHRASES.finditer(outline) for place in range(*phrase.span())}
    words, place = ["", *outline.split(), ""], 0
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        is_label = before == "." or (before == "as" and after in (",", "from", ""))
        is_keyword = place in in_phrases or (word in _RESERVED and not is_label)
        is_name = not is_keyword and (word[0].isalpha() or word[0] in '_"')
        yield _DISGUISE + name_of(word).encode().hex() if is_name else word
        place += len(word) + 1


def name(node: exp.Expr) -> str:
    """Returns the real name of a table, column, function or alias."""
    if not re.fullmatch(rf"{_DISGUISE}[0-9a-f]+", node.name):
        raise UnreadableSql
    return bytes.fromhex(node.name.removeprefix(_DISGUISE)).decode()


def tables(tree: exp.Expr) -> list[exp.Table]:
    """Leaves out operator classes and the functions in FROM, which sqlglot also calls tables."""
    named = (each for each in tree.find_all(exp.Table) if isinstance(each.this, exp.Identifier | exp.Dot))
    return [each for each in named if not isinstance(each.parent, exp.Opclass)]


def read_tables(tree: exp.Expr) -> set[str]:
    """Leaves out the names that WITH defines. In `with stock as (select * from stock)`, though, a table is read."""
    defined: set[str] = set()
    real = {name(each) for each in tables(tree) if each.db}
    for clause in tree.find_all(exp.With):
        for each in clause.expressions:
            if not clause.recursive:
                real |= set(map(name, tables(each))) - defined
            defined.add(name(each.args["alias"]))
    return set(map(name, tables(tree))) - (defined - real)


def functions(tree: exp.Expr, outline: str) -> set[str]:
    called = set(map(name, tree.find_all(exp.Anonymous))) - _NOT_FUNCTIONS
    return called | {each for each, pattern in _IMPLIED_CALLS.items() if re.search(pattern, outline)}


def locks_rows(tree: exp.Expr) -> bool:
    return tree.find(exp.Lock) is not None


def changes(tree: exp.Expr) -> list[exp.Expr]:
    """Finds each INSERT, UPDATE, DELETE and MERGE, but not the actions of a MERGE."""
    return [each for each in tree.find_all(*_WRITING) if not isinstance(each.parent, exp.When)]


def changed_table(change: exp.Expr) -> str:
    target = change.this.this if isinstance(change.this, exp.Schema) else change.this
    if not isinstance(target, exp.Table):
        raise UnreadableSql
    return name(target)


def inserted_columns(insert: exp.Expr) -> list[str]:
    """In `insert into t as x (a, b)`, sqlglot gives the columns to the alias."""
    alias = insert.this.args.get("alias")
    return [name(each) for each in (alias.columns if alias else insert.this.expressions)]


def assigned_columns(change: exp.Expr) -> set[str]:
    """The name "*" stands for all of them."""
    if isinstance(change, exp.Insert):
        conflict = change.args.get("conflict")
        return {*(inserted_columns(change) or ["*"]), *(_set_columns(conflict) if conflict else ())}
    if isinstance(change, exp.Update):
        return set(_set_columns(change))
    return {"*"} if isinstance(change, exp.Merge) else set()


def _set_columns(clause: exp.Expr) -> Iterator[str]:
    """Reads the column from each of `a = 1`, `a[1] = 1`, `a.field = 1` and `(a, b) = (1, 2)`."""
    for assignment in clause.expressions:
        left = assignment
        while isinstance(left, exp.Binary | exp.Bracket | exp.Paren):
            left = left.this
        for target in left.expressions if isinstance(left, exp.Tuple) else [left]:
            if not isinstance(target, exp.Column):
                raise UnreadableSql
            yield name(target.parts[0])


def pinned_columns(tree: exp.Expr) -> Iterator[tuple[str, list[tuple[int, bool]]]]:
    """Yields the columns that equal one of some values, with each value's index and whether a minus precedes it."""
    if len(tables(tree)) != 1 or tree.find(exp.OnConflict, exp.With):
        return
    found: list[tuple[str, list[exp.Expr]]] = []
    if isinstance(tree, exp.Insert) and isinstance(tree.expression, exp.Values):
        columns = zip(*(row.expressions for row in tree.expression.expressions), strict=False)
        found = list(zip(inserted_columns(tree), map(list, columns), strict=False))
    elif (where := tree.args.get("where")) and all(each is tree for each in tree.find_all(exp.Query, exp.Values)):
        assigned = assigned_columns(tree)
        found = [each for each in _equalities(where.this) if each[0] not in assigned]
    for column, nodes in found:
        if len(places := [place for place in map(_place, nodes) if place]) == len(nodes):
            yield column, places


def _equalities(condition: exp.Expr) -> Iterator[tuple[str, list[exp.Expr]]]:
    waiting = [condition]
    while waiting:
        test = waiting.pop().unnest()
        if isinstance(test, exp.And):
            waiting += [test.expression, test.this]
        elif isinstance(test, exp.EQ | exp.In) and isinstance(column := test.this.unnest(), exp.Column):
            if values := [test.expression] if isinstance(test, exp.EQ) else test.expressions:
                yield name(column), values


def _place(node: exp.Expr) -> tuple[int, bool] | None:
    node = node.unnest()
    node = node.this.unnest() if isinstance(node, exp.Cast) else node
    value = node.this if isinstance(node, exp.Neg) else node
    return (int(value.name), value is not node) if isinstance(value, exp.Literal) else None
