"""Keeps cookies by RFC 6265, for one origin: Path counts, and Domain and Secure do not."""

import time
from email.utils import mktime_tz, parsedate_tz

MOST_COOKIES = 200
_MOST_PATHS = 50


class CookiePaths:
    """The paths of a caller's cookies, whose values are in a plain dict that its tasks may change.

    `limited` maps a name to its value at each path, and leaves out the cookies that go everywhere. A value that a task
    wrote is not among those, so it goes everywhere too.
    """

    def __init__(self) -> None:
        self.limited: dict[str, dict[str, str]] = {}

    def sent_to(self, target: str, cookies: dict[str, str]) -> list[tuple[str, str]]:
        """Returns the cookies for a request, those with the longest paths first."""
        asked = target.partition("?")[0]
        found = [
            (path, name, each)
            for name in cookies
            for path, each in self._values(name, cookies).items()
            if asked == path or asked.startswith(path if path.endswith("/") else f"{path}/")
        ]
        return [(name, value) for _, name, value in sorted(found, key=lambda cookie: -len(cookie[0]))]

    def take(self, header: str, target: str, cookies: dict[str, str]) -> None:
        """Applies one Set-Cookie header from the answer to `target`.

        http.cookies is no help here: it reads an attribute that it does not know, such as Partitioned, as a cookie.
        """
        (name, equals, value), *rest = (part.strip().partition("=") for part in header.split(";"))
        name, attributes = name.strip(), {key.strip().lower(): text.strip() for key, _, text in rest}
        if not (name and equals) or (name not in cookies and len(cookies) >= MOST_COOKIES):
            return
        path = attributes.get("path", "")
        if not path.startswith("/"):
            path = target.partition("?")[0].rpartition("/")[0] or "/"
        values = self._values(name, cookies)
        values.pop(path, None)
        if not _has_expired(attributes):
            values[path] = value.strip()
        if len(values) > _MOST_PATHS:
            del values[next(iter(values))]
        if values:
            cookies[name] = next(reversed(values.values()))
        else:
            cookies.pop(name, None)
        if values.keys() - {"/"}:
            self.limited[name] = values
        else:
            self.limited.pop(name, None)
        for gone in self.limited.keys() - cookies.keys():
            del self.limited[gone]

    def _values(self, name: str, cookies: dict[str, str]) -> dict[str, str]:
        if name not in cookies:
            return {}
        values = self.limited.get(name, {})
        return values if cookies[name] in values.values() else {"/": cookies[name]}


def _has_expired(attributes: dict[str, str]) -> bool:
    age = attributes.get("max-age", "")
    if age.removeprefix("-").isdecimal():
        return age.startswith("-") or not age.strip("0")
    date = parsedate_tz(attributes.get("expires", ""))
    return date is not None and 0 < date[0] < 9999 and mktime_tz(date) < time.time()
