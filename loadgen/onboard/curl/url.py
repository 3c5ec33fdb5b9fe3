"""Works out the URL that curl asks for from the one that was typed."""

import re
from urllib.parse import urlsplit

from loadgen.errors import UsageError
from loadgen.onboard import shell

_ESCAPED = re.compile(r"\\([\[\]{}])")
_SEVERAL = re.compile(r"\[(\d+-\d+|[a-zA-Z]-[a-zA-Z])(:\d+)?\]|\{[\w.-]*(,[\w.-]*)+\}")


def checked_url(given: str) -> str:
    url = (given if re.match(r"[\w+.-]+://", given) else f"http://{given}").partition("#")[0]
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or shell.MARK in parts.netloc.rpartition("@")[2]:
        raise UsageError("The URL needs a host written out, as in http://127.0.0.1:8000/orders. Correct it.")
    return parts.scheme + url[len(parts.scheme) :]


def unescaped(url: str) -> str:
    """Removes the backslash that Chrome writes before brackets and braces, which curl would read as a pattern."""
    return _ESCAPED.sub(r"\1", url)


def names_several(url: str) -> bool:
    return _SEVERAL.search(_ESCAPED.sub("", url)) is not None


def has_braces(url: str) -> bool:
    return "{" in _ESCAPED.sub("", url)


def split_url(url: str) -> tuple[str, str, str]:
    """Returns the origin, the path, and the query with its question mark, which urlsplit loses if it is empty."""
    before, mark, query = url.partition("?")
    path = urlsplit(before).path
    return before.removesuffix(path), path, mark + query


def without_dot_segments(path: str) -> str:
    """Resolves . and .. by RFC 3986, 5.2.4. urljoin and normpath would also merge a //, which curl keeps."""
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "".join(f"/{segment}" for segment in kept)
