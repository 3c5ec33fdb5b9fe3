"""Cuts a text into words, and tells which of them look like times or random tokens.

Looks serve only to group keys and steps. What a comparison leaves out is measured.
"""

import base64
import contextlib
import datetime
import email.utils
import functools
import json
import re
import zlib

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?"
# What user.unique() gives after a save. It looks random, but each schedule gets the same.
UNIQUE = re.compile(r"[0-9a-f]{12}-\d+(?:-\d+)?")
# The time and the signature that end a signed value, as Django and Flask write them. The time has digits in some
# seconds and not in others, so on its own it would not always be the same number of words.
_SIGNATURE = r"[\w-]{6}[:.][A-Za-z\d_-]{27}(?:[A-Za-z\d_-]{16})?(?![\w-])"
_SPECIAL = re.compile(
    f"((?<=[\\w-]{{16}}[:.]){_SIGNATURE}|{UNIQUE.pattern}(?![\\w-])|{UUID}|{ISO_TIME}|(?<![\\w.])\\d+\\.\\d+(?![\\w.]))"
)
_WORD = re.compile(r"([\w+/$-]+)", re.ASCII)
# JSON in base64 that is signed, as in a JWT and in the sessions of Django and Flask. A dot before it says it is packed.
_SIGNED = re.compile(r"(?:eyJ[\w-]+\.(?=eyJ))?(?P<packed>\.)?(?P<payload>[\w-]{4,})(?:[:.][\w-]{6})?[:.][\w-]{27,}")
_JSON_IN_BASE64 = re.compile(r"(?:eyJ|W[1-3])[\w+/-]{9,}=*", re.ASCII)
_MOST_UNPACKED_BYTES = 2**20
_DIGITS = re.compile(r"(\d+)")
_CHANGE_OF_KIND = re.compile(r"(?=\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z])")
SHORTEST_TOKEN = 12
_NEAR_S = 10 * 366 * 86400


def split(text: str) -> list[str]:
    """Joined, the words give the text back. A number, a time and a token are each a word of their own."""
    words = []
    for index, part in enumerate(_SPECIAL.split(text)):
        for word in [part] if index % 2 else _WORD.split(part):
            words += [word] if index % 2 or looks_random(word) else _DIGITS.split(word)
    return [word for word in words if word]


@functools.lru_cache(maxsize=16384)
def looks_random(word: str) -> bool:
    if len(word) < SHORTEST_TOKEN or UNIQUE.fullmatch(word) or re.fullmatch(ISO_TIME, word):
        return False
    return len(_CHANGE_OF_KIND.findall(word)) >= 3 or bool(re.fullmatch(f"{UUID}|{_SIGNATURE}", word))


def as_time(word: str, now: float) -> float | None:
    """Seconds since 1970, if the word is a date with a time, or a count of (parts of) seconds that ends near `now`."""
    if len(word) < 10 or not word[0].isdigit():
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(ISO_TIME, word):
            moment = datetime.datetime.fromisoformat(word)
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        scaled = (float(word) / 1000**power for power in range(4))
        return next((seconds for seconds in scaled if abs(seconds - now) < _NEAR_S), None)
    return None


@functools.lru_cache(maxsize=16384)
def http_date_as_iso(text: str) -> str | None:
    """Gives a header such as Last-Modified in the form in which it is known for a time."""
    if len(text) == len("Sun, 06 Nov 1994 08:49:37 GMT") and text.endswith(" GMT"):
        with contextlib.suppress(ValueError):
            return email.utils.parsedate_to_datetime(text).isoformat()
    return None


def pattern(name: str) -> str:
    """A key or a path with a * for each part that may be a value."""
    masked = "".join("*" if looks_random(word) or _SPECIAL.fullmatch(word) else word for word in split(name))
    return re.sub(r"\*(?:[_-]?\*)+", "*", re.sub(r"[A-Za-z\d]*\d[A-Za-z\d]*", "*", masked))


def signed_payload(text: str) -> str | None:
    """Gives the JSON inside a signed value. Its time and its signature hold nothing else."""
    if match := _SIGNED.fullmatch(text):
        with contextlib.suppress(ValueError, zlib.error):
            raw = base64.urlsafe_b64decode(match["payload"] + "==")
            payload = (zlib.decompressobj().decompress(raw, _MOST_UNPACKED_BYTES) if match["packed"] else raw).decode()
            return payload if payload.startswith(("{", "[")) else None
    return None


def json_in_base64(text: str) -> str | None:
    """Gives the JSON in a value such as the data of a message to a queue."""
    if _JSON_IN_BASE64.fullmatch(text):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(payload := base64.urlsafe_b64decode(text + "==").decode())
            return payload
    return None
