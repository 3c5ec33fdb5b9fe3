"""Says what kind of thing a value names. An answer's 7 is a later request's 7 only if both are, say, an order."""

import functools
import re
from collections.abc import Sequence

from loadgen.recording.links.fields import Key, name_in

TOKEN = "token"
_IDS = frozenset({"id", "pk", "uuid", "uid", "slug", "number", "code", "ref", "reference", "sku"})
_TOKENS = re.compile(r"token|[cx]srf|authorization|jwt|secret|nonce|cursor|api.?key|^access$|^refresh$", re.IGNORECASE)
_VERSIONS = re.compile(r"(version|revision|^_?rev|updated.?at|modified)$", re.IGNORECASE)
_VERBS = frozenset({"new", "create", "add", "upload", "edit", "update", "search", "list", "latest", "current", "json"})
_USERS = re.compile(r"register|registration|sign.?(up|in)|log.?in|me|author|owner|assignee")
_WRAPPERS = frozenset({"data", "result", "item", "record", "row", "content", "node", "edge", "entry", "object"})


def is_id(name: str) -> bool:
    return bool(words := _words(name)) and words[-1] in _IDS


def is_token(name: str) -> bool:
    return _TOKENS.search(name) is not None


def of_path(segments: Sequence[str]) -> str:
    """Returns the last thing that these segments name: "photo" for /photos/new, and for /photos/7."""
    for segment in reversed(segments):
        if _USERS.fullmatch(segment.lower()):
            return "user"
        words = [word for word in _words(segment) if word not in _VERBS]
        if words and not re.search(r"\d", segment):
            return words[-1]
    return ""


def of_field(key: Key, segments: Sequence[str]) -> list[str]:
    """Returns what a field may name: "order" for `order_id`, `order` and `order.id`, or the path's noun for `id`."""
    name = name_in(key)
    if is_token(name):
        return [TOKEN]
    if _VERSIONS.search(name) or name.lower() in ("etag", "if-match"):
        return ["version"]
    if words := [word for word in _words(name) if word not in _IDS]:
        return [of_path(words[-1:])]
    parents = [of_path([each]) for each in key if isinstance(each, str)][:-1]
    if named := [each for each in parents if each not in _WRAPPERS]:
        return named[-1:]
    return [of_path(segments), *(each for each in parents[-1:] if each == "item")]


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    return [_singular(word.lower()) for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)]


def _singular(word: str) -> str:
    for plural, singular in (("ies", "y"), ("sses", "ss"), ("xes", "x"), ("ches", "ch"), ("ss", "ss"), ("s", "")):
        if word.endswith(plural) and len(word) > len(plural):
            return word.removesuffix(plural) + singular
    return word
