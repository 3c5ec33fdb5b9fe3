"""Says which rows a step named, and what it read of the columns that the requests change."""

from collections.abc import Iterator

from loadgen.commands.explore.oracle.facts import KEY, plain
from loadgen.commands.explore.outcome import Step
from loadgen.commands.explore.story.evidence import RaceEvidence
from loadgen.commands.explore.story.values import Redact, as_text, cut, masked
from loadgen.redaction.credentials import names_a_credential

_MOST_COLUMNS, _MOST_VALUES, _LONGEST_VALUE = 3, 3, 40
_BOOLEANS = {"t": "true", "f": "false"}


def step_data(step: Step, evidence: RaceEvidence, redact: Redact) -> str:
    """Gives a text such as "id=1, read balance=90"."""
    if step.ends:
        return ""
    rows = {column: values for column, values in step.meaning.named_rows.items() if column != KEY}
    # In a table of settings, it is another column's value that names a credential.
    names = [value for values in rows.values() for value in values if names_a_credential(value)]

    def told(column: str, values: list[str]) -> str:
        under = [*(name for name in names if name not in values), column]
        texts = [cut(as_text(masked(plain(each), under, redact)), _LONGEST_VALUE) for each in values[:_MOST_VALUES]]
        more = ", ..." if values[_MOST_VALUES:] else ""
        return f"{column}={texts[0]}" if len(values) == 1 else f"{column} in ({', '.join(texts)}{more})"

    named = [told(*each) for each in list(rows.items())[:_MOST_COLUMNS]]
    read = [told(column, [value]) for column, value in list(dict(_changing(step, evidence)).items())[:_MOST_COLUMNS]]
    read = read or _lone_number(step)
    return ", ".join([*named, f"read {', '.join(read)}"] if read else named)


def _changing(step: Step, evidence: RaceEvidence) -> Iterator[tuple[str, str]]:
    """An answer has no names of columns, so a value is known by being what a changed cell held before or after."""
    wire = step.seen.wire
    if step.access.writes or wire.rows != 1:
        return
    found: dict[str, set[str]] = {}
    for fact in (fact for facts in evidence.facts for fact in facts if fact.resource in step.access.reads):
        if (change := fact.change) and change.form == "row" and change.before and change.after:
            is_setting = any(names_a_credential(str(value)) for value in change.before.values())
            for column in () if is_setting else fact.cells.keys() - {KEY}:
                found.setdefault(column, set()).update(
                    as_text(plain(row.get(column))) for row in (change.before, change.after)
                )
    values = [_BOOLEANS.get(value, value) for value in wire.values if value is not None]
    for column in sorted(found):
        # With two such values, as when an id is equal to a count, it is not known which is the column's.
        if column in step.meaning.shown() and len(matches := found[column].intersection(values)) == 1:
            yield column, matches.pop()


def _lone_number(step: Step) -> list[str]:
    """A value with no name is shown only if it is a short number, and nothing in its step names a credential."""
    wire = step.seen.wire
    if step.access.writes or len(wire.values) != 1 or not (value := wire.values[0]):
        return []
    if names_a_credential(" ".join([wire.text, *filter(None, wire.parameters)])):
        return []
    is_number = len(value) < 6 and value.removeprefix("-").replace(".", "", 1).isdecimal()
    return [_BOOLEANS.get(value, value)] if is_number or value in _BOOLEANS else []
