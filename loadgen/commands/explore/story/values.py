"""Writes the user's values into a story. Each is masked before it is cut, or half a secret could be left."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from loadgen.commands.explore.outcome import is_moved_id
from loadgen.redaction.credentials import mask_by_name

Redact = Callable[[str], str]
_LONGEST_WHOLE, _LONGEST_TEXT, _MOST_FIELDS, _WORDS_AROUND = 60, 300, 4, 3
# A secret may be learned only after its story is written, so a text is cut only where a token cannot go on.
_WORDS = re.compile(r"""[^\s,"<>]+[\s,"<>]*|[\s,"<>]+""")


def masked(value: Any, names: Sequence[str], redact: Redact) -> Any:
    """`names` are what the value is filed under, such as its key and its column."""
    if isinstance(value, dict):
        return {redact(name): masked(item, [*names, name], redact) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item, names, redact) for item in value]
    if value is None or isinstance(value, bool):
        return value
    clean = redact(mask_by_name(names, str(value)))
    return value if clean == str(value) else clean


def as_text(value: object) -> str:
    """An id that was moved would only confuse, so it is shown as <new>."""
    text = value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=list).decode()
    return re.sub(r"(?<![^\W_])\d{9}(?![^\W_])", lambda number: "<new>" if is_moved_id(number[0]) else number[0], text)


def cut(text: str, most: int = _LONGEST_TEXT) -> str:
    text = " ".join(text.splitlines())
    if len(text) <= most:
        return text
    return f"{''.join(_WORDS.findall(text[: most + 1])[:-1]).rstrip()} ...".lstrip()


def differing_parts(values: Sequence[Any]) -> list[str]:
    """Gives each value whole if all are short. Otherwise it gives only the fields or the words in which they differ.

    The first is the race's. Where it differs from all the rest comes before where they also differ among themselves.
    """
    texts = list(map(as_text, values))
    if max(map(len, texts)) <= _LONGEST_WHOLE:
        return texts
    if len(set(texts)) == 1:
        return [cut(text, _LONGEST_WHOLE) for text in texts]
    if not all(isinstance(value, dict | list) for value in values):
        return _differing_words(texts)
    sides = [dict(_fields(value, "")) for value in values]
    every = dict.fromkeys(path for side in sides for path in side)
    columns = {path: [side.get(path, "(none)") for side in sides] for path in every}
    paths = sorted((path for path in columns if len(set(columns[path])) > 1), key=lambda at: len(set(columns[at][1:])))
    shown = {path: differing_parts(columns[path]) for path in paths[:_MOST_FIELDS]}
    more = ", ..." if paths[_MOST_FIELDS:] else ""
    return [
        "{" + ", ".join(f"{path}={own[at]}" for path, own in shown.items()) + more + "}" for at in range(len(sides))
    ]


def numbered(texts: Sequence[str], values: Sequence[object], noun: str = "value") -> list[str]:
    """Where one text stands for several values, as when they are masked, equal values get the same number."""
    behind: dict[str, dict[str, int]] = collections.defaultdict(dict)
    numbers = [
        behind[text].setdefault(repr(value), len(behind[text]) + 1) for text, value in zip(texts, values, strict=True)
    ]
    return [
        f"{text} ({noun} {number})" if len(behind[text]) > 1 else text
        for text, number in zip(texts, numbers, strict=True)
    ]


def _fields(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _fields(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _fields(item, f"{path}[{index}]")
    else:
        yield path, as_text(value)


def _differing_words(texts: Sequence[str]) -> list[str]:
    """It begins where only the race differs, if anywhere, since a page's token differs in every run."""
    sides = [_WORDS.findall(text) for text in texts]
    columns = list(zip(*sides, strict=False))
    differing = [at for at, words in enumerate(columns) if len(set(words)) > 1] or [len(columns)]
    telling = (at for at in differing if at < len(columns) and len(set(columns[at])) < len(sides))
    start = max(0, next(telling, differing[0]) - _WORDS_AROUND)
    return [("... " if start else "") + cut("".join(words[start:]), 2 * _LONGEST_WHOLE) for words in sides]
