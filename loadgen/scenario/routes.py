"""Defines the routes of a fake upstream, and the rules for them."""

import inspect
import re
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec

from loadgen.scenario.validate import Validator

ANY_CALL = "*"
_METHOD_AND_PATH = re.compile(r"([A-Z]+) (/[^\s?#]*)")
_PART = re.compile(r"\{([A-Za-z_]\w*)\}")


class Route:
    """Matches calls against a text such as "GET /v1/charges/{id}". One with no method matches every method."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.method, _, self.path = ("", "", text) if text.startswith("/") else text.rpartition(" ")
        pieces = _PART.split(self.path)
        self._names = pieces[1::2]
        pattern = "([^/]+)".join(map(re.escape, pieces[::2]))
        self._fullmatch = re.compile(".*" if text == ANY_CALL else pattern).fullmatch

    @property
    def vagueness(self) -> tuple[bool, list[bool]]:
        """Sorts "/users/me" before "/users/{id}", and "*" last."""
        return self.text == ANY_CALL, ["{" in part for part in self.path.split("/")]

    def match(self, method: str, path: str) -> dict[str, str] | None:
        """Gives the values of the {name} parts, or None if the call is not for this route. `path` has no query."""
        found = self._fullmatch(path) if not (method and self.method) or method == self.method else None
        return dict(zip(self._names, map(unquote, found.groups()), strict=True)) if found else None


def encode_answer(answer: object) -> tuple[int, bytes]:
    """Gives the status and the body for JSON or `(status, JSON)`. It raises a ValueError for anything else."""
    status, content = 200, answer
    if isinstance(answer, tuple):
        if len(answer) != 2 or not isinstance(answer[0], int) or not 200 <= answer[0] <= 599:
            raise ValueError("a tuple must be (status, JSON), with a status from 200 to 599")
        status, content = answer
    if isinstance(content, bytes | bytearray):
        raise ValueError("bytes are not JSON; give a dict or a list")
    try:
        return int(status), msgspec.json.encode(content)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None


def check_routes(rules: Validator, routes: object) -> None:
    rules.kind("routes", routes, Mapping, '{"POST /v1/charges": {"status": "paid"}}')
    if not isinstance(routes, Mapping):
        return
    rules.require(routes, "routes is empty; add a route, or leave routes= out to answer every path.")
    shapes: dict[str, str] = {}
    for text, answer in routes.items():
        if text != ANY_CALL and not (isinstance(text, str) and _METHOD_AND_PATH.fullmatch(text)):
            rules.require(False, f'the route {text!r} must be a method and a path with no query, like "GET /v1/rates".')
            continue
        names, shape = _PART.findall(text), _PART.sub("\0", text)
        rules.require(
            (text == ANY_CALL or not re.search("[{}<>*]|/:", shape)) and len(set(names)) == len(names),
            f'in the route {text!r}, give each part that varies a name of its own, like "GET /v1/charges/{{id}}".',
        )
        twin = shapes.setdefault(shape, text)
        rules.require(twin == text, f"the routes {twin!r} and {text!r} match the same calls; remove one.")
        if problem := _problem_with(answer):
            rules.require(False, f"the answer to {text!r} cannot be used: {problem}.")


def _problem_with(answer: object) -> str:
    if inspect.iscoroutinefunction(answer):
        return "write `def answer(call)` without `async`, and give the time that it takes as delay="
    try:
        if callable(answer):
            inspect.signature(answer).bind(None)
        else:
            encode_answer(answer)
    except TypeError:
        return "a function takes one argument, the call"
    except ValueError as error:
        return str(error)
    return ""
