"""One spelling for each value, so that what a task sent equals what a store gives back.

A column's type says which spellings are the same: "10.50" is 10.5 in a numeric column, and not in a text column.
"""

import contextlib
import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from loadgen.history.operation import as_key
from loadgen.stores.fetched import ColumnType, shortest_real

Identity = str | tuple[str, ...]

# The default context keeps 28 digits, which would make two long ids one.
_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_MOST_DIGITS = 1000
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), "true")
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), "false")


def identity(key: object) -> Identity:
    """Gives a key a form that is the same whether it came from a task, a row, JSON or Redis: 7 is "7"."""
    if type(key) is str:
        return key
    if isinstance(key, list | tuple):
        parts = tuple(str(identity(part)) for part in key)
        return parts[0] if len(parts) == 1 else parts
    if isinstance(key, float | Decimal):
        return _numeric(key) if as_number(key) is not None else str(key)
    return str(as_key(key))


def as_number(value: object) -> Decimal | None:
    """Reads a number exactly, so that sums of money compare equal. Anything else gives None."""
    try:
        number = Decimal(value.decode() if isinstance(value, bytes) else str(value))
    except (InvalidOperation, UnicodeDecodeError):
        return None
    return number if number.is_finite() and abs(number.adjusted()) < _MOST_DIGITS else None


def comparable(value: Any) -> Hashable:
    """Gives a form that is equal for equal values from a task, JSON or a row, whatever the order of their fields."""
    if value is None or type(value) is str:
        return value
    return _canonical_json(value) if isinstance(value, Mapping | list | tuple) else identity(value)


def spell(value: Any, column: ColumnType) -> Any:
    """Spells `value` as a column of that type would hold it. What such a column would refuse stays as it is."""
    if value is not None and (speller := _SPELLERS.get(column)):
        with contextlib.suppress(ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
            return speller(value.decode() if isinstance(value, bytes) else value)
    return value


def type_of(values: Iterable[Any]) -> ColumnType:
    """Guesses the type of a column that no SQL query gave. It is text unless all its values agree."""
    examples = {type(value): value for value in values if value is not None}
    types = {_type_of(value) for value in examples.values()}
    return types.pop() if len(types) == 1 else "text"


def _type_of(value: Any) -> ColumnType:
    if isinstance(value, datetime.datetime):
        return "timestamptz" if value.tzinfo else "timestamp"
    return next((name for kinds, name in _PYTHON_TYPES if isinstance(value, kinds)), "text")


def _numeric(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if (number := as_number(value)) is None:
        raise ValueError(value)
    return f"{number.normalize(_EXACT):f}" if number else "0"


def _moment(value: Any) -> datetime.datetime:
    return value if isinstance(value, datetime.datetime) else datetime.datetime.fromisoformat(str(value).strip())


def _timestamptz(value: Any) -> str:
    moment = _moment(value)
    return (moment.astimezone(datetime.UTC) if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).isoformat()


def _json(value: Any) -> Hashable:
    """A document may come as its text. Any other text is a JSON string, and stays exact."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = json.loads(value, parse_float=Decimal)
    return str(value).lower() if isinstance(value, bool) else comparable(value)


def _canonical_json(value: Any) -> str:
    if isinstance(value, Mapping):
        fields = sorted(f"{_canonical_json(str(name))}:{_canonical_json(item)}" for name, item in value.items())
        return "{" + ",".join(fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_canonical_json, value)) + "]"
    if isinstance(value, float | Decimal):
        return str(identity(value))
    return msgspec.json.encode(value, enc_hook=str).decode()


_SPELLERS: dict[ColumnType, Callable[[Any], Hashable]] = {
    "numeric": _numeric,
    "real": lambda value: _numeric(shortest_real(float(value))),
    "double": lambda value: _numeric(float(value)),
    "bool": lambda value: _TRUTHS[str(value).strip().lower()],
    "uuid": lambda value: str(uuid.UUID(str(value))),
    "padded text": lambda value: str(identity(value)).rstrip(" "),
    "caseless text": lambda value: str(identity(value)).lower(),
    "date": lambda value: _moment(value).date().isoformat(),
    "time": lambda value: datetime.time.fromisoformat(str(value)).replace(tzinfo=None).isoformat(),
    "timetz": lambda value: datetime.time.fromisoformat(str(value)).isoformat(),
    # A database drops the offset of a literal that goes into a column without a time zone.
    "timestamp": lambda value: _moment(value).replace(tzinfo=None).isoformat(),
    "timestamptz": _timestamptz,
    "json": _json,
}
_PYTHON_TYPES: tuple[tuple[type | tuple[type, ...], ColumnType], ...] = (
    (bool, "bool"),
    ((int, float, Decimal), "numeric"),
    (uuid.UUID, "uuid"),
    (datetime.date, "date"),
    (datetime.time, "time"),
    ((Mapping, list), "json"),
)
