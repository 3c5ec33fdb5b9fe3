"""Recognises a service that sends a request to its log-in page, by where it redirects or by the page itself."""

import re
from urllib.parse import parse_qsl

from loadgen.history.operation import READ_METHODS

_LOG_IN = r"(?:log|sign)[ _-]?(?:in|on)\b"
_PASSWORD_FIELD = r"""type=["']?password"""
_ACCOUNT_ACTION = r"(?:log|sign)[_-]?(?:up|out)|regist|password"

_LOG_IN_PATH = re.compile(r"[/_-]((log|sign)[_-]?(in|on)|sessions?/new|auth|authorize|sso)(\.\w+)?/?$", re.I).search
_LOG_IN_FORM = re.compile(
    rf"""{_PASSWORD_FIELD}|action=["']?[^"'\s>]{{0,80}}{_LOG_IN}|<(?:title|h1)[^<]{{0,80}}{_LOG_IN}""", re.I
).search
# When they succeed, requests to these paths redirect to the log-in page, or show a page like it.
_REDIRECTS_THERE = re.compile(rf"{_ACCOUNT_ACTION}|(?:log|sign)[_-]?off|activat|verif", re.I).search
_SHOWS_SUCH_A_PAGE = re.compile(rf"{_ACCOUNT_ACTION}|{_LOG_IN}", re.I).search
_SHORT_PAGE = 300


def is_sent_to_login(method: str, target: str, location: str, page: bytes = b"", resent: bool = False) -> bool:
    """Says whether a request that was redirected to `location` was refused for want of a log-in.

    Frameworks refuse a stranger with the same 302 that follows a success, so only where it leads can tell. `page` is
    what is at `location`, if that is known. A write that was `resent` to its own path, as after a 307, was not refused.
    """
    asked, (landed, _, query) = target.partition("?")[0], location.partition("?")
    if method in READ_METHODS and _LOG_IN_PATH(asked):
        return False
    leads_back = any(value.partition("?")[0].endswith(asked) for _, value in parse_qsl(query) if asked != "/")
    if _LOG_IN_PATH(landed):
        is_same_request = resent and landed.rstrip("/") == asked.rstrip("/")
        return not is_same_request and (leads_back or not _REDIRECTS_THERE(asked))
    return leads_back and re.search(_PASSWORD_FIELD.encode(), page, re.I) is not None


def is_log_in_page(path: str, body: str) -> bool:
    """Says whether a request to `path` was answered with a log-in page that it did not ask for."""
    if not body[:20].lstrip().startswith("<") or _SHOWS_SUCH_A_PAGE(path):
        return False
    return bool(_LOG_IN_FORM(body) or (len(body) < _SHORT_PAGE and re.search(_LOG_IN, body, re.I)))
