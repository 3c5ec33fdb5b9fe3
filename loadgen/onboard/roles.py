"""Guesses, from names and statuses, what a recorded request is for."""

import functools
import re

from loadgen.recording.exchange import header
from loadgen.recording.links import nouns
from loadgen.recording.links.fields import Key, RequestFields, SentValue, leaves, name_in, parse_json
from loadgen.recording.links.finder import cookies_set_by

LOG_IN = "(log|sign)[-_]?in"
_LOG_IN_PATH = re.compile(rf"{LOG_IN}|authenticate", re.IGNORECASE).search
_SESSION_PATH = re.compile(r"/(token|session|auth|jwt)s?(/create)?/?$", re.IGNORECASE).search
_SIGN_UP_PATH = re.compile(r"sign[-_]?up|regist|/(users?|accounts?|members?|customers?)(/new)?/?$", re.I).search
_LOG_OUT_PATH = re.compile(r"(log|sign)[-_]?(out|off)", re.IGNORECASE).search
_IDENTITY = re.compile(r"(^|[\[_])(e?mail|email.?address|user.?name|login|handle|nickname)\]?$", re.IGNORECASE).search
_LABEL = re.compile(r"(^|\[)(name|title|slug)\]?$", re.IGNORECASE).search
_CODE = re.compile(r"(^|\[)(sku|code|key|reference|external.?id|isbn)\]?$", re.IGNORECASE).search
_ONCE = re.compile(r"idempotency|request.?id|nonce", re.IGNORECASE).search
_ACCESS_TOKEN = re.compile(r"(access|auth|id)?_?token|access|jwt", re.IGNORECASE).fullmatch
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE).fullmatch


def is_accepted(request: RequestFields) -> bool:
    status, location = request.exchange.status or 500, header(request.exchange.answer_headers, "location")
    is_turned_away = _LOG_IN_PATH(location.partition("?")[0]) and request.exchange.method != "GET"
    return status < 400 and not (is_turned_away and not (_SIGN_UP_PATH(request.path) or is_log_out(request)))


def is_accepted_write(request: RequestFields) -> bool:
    return request.exchange.method not in ("GET", "HEAD", "OPTIONS") and is_accepted(request)


def is_password(name: str) -> bool:
    return re.search("passw|passphrase|pwd", name, re.IGNORECASE) is not None


@functools.lru_cache(maxsize=8)
def is_log_in(request: RequestFields) -> bool:
    if request.exchange.method != "POST" or not is_accepted(request) or is_sign_up(request):
        return False
    if _LOG_IN_PATH(request.path):
        return True
    clues = (_has_password(request), _SESSION_PATH(request.path), cookies_set_by(request) or access_token(request))
    return sum(map(bool, clues)) >= 2


@functools.lru_cache(maxsize=8)
def is_sign_up(request: RequestFields) -> bool:
    if request.exchange.method != "POST" or not is_accepted(request) or _LOG_IN_PATH(request.path):
        return False
    return bool(_SIGN_UP_PATH(request.path)) and (_has_password(request) or access_token(request) is not None)


def gives_a_session(request: RequestFields) -> bool:
    return is_log_in(request) or is_sign_up(request)


def is_log_out(request: RequestFields) -> bool:
    return bool(_LOG_OUT_PATH(request.path) or (request.exchange.method == "DELETE" and _SESSION_PATH(request.path)))


def is_new_password(sent: SentValue, request: RequestFields) -> bool:
    return sent.part in ("json", "form") and bool(sent.value) and is_password(sent.name) and is_sign_up(request)


def access_token(request: RequestFields) -> tuple[Key, str] | None:
    """Finds the access token in the request's answer, with its key."""
    values = leaves(parse_json(request.exchange.answer))
    return next(((key, text) for key, text in values if isinstance(text, str) and _ACCESS_TOKEN(name_in(key))), None)


def must_be_unique(sent: SentValue, request: RequestFields) -> bool:
    """Says whether the service may refuse the value a second time. An order's `sku` names a product, so may repeat."""
    if not is_accepted_write(request) or len(sent.value) < 2 or sent.value.isdecimal() or is_log_in(request):
        return False
    if sent.part in ("header", "json", "form") and _ONCE(sent.name):
        return True
    if sent.part not in ("json", "form") or any(isinstance(each, int) for each in sent.key) or not _makes(request):
        return False
    if _CODE(sent.name):
        return nouns.of_path(request.segments) in ("coupon", "voucher") or any(map(_LABEL, _field_names(request)))
    return bool(_IDENTITY(sent.name) or _LABEL(sent.name) or (sent.name in ("id", "uuid") and UUID(sent.value)))


@functools.lru_cache(maxsize=8)
def _makes(request: RequestFields) -> bool:
    exchange = request.exchange
    if exchange.method != "POST":
        return False
    has_id = any(len(key) <= 2 and key[-1] == "id" for key, _ in leaves(parse_json(exchange.answer)))
    leads_to_it = re.search(r"/\d+/?$", header(exchange.answer_headers, "location")) and not re.search(
        r"/\d+(/|$)", request.path
    )
    is_form = re.search(r"/(new|create)/?$", request.path)
    return bool(exchange.status == 201 or has_id or leads_to_it or is_form) or is_sign_up(request)


@functools.lru_cache(maxsize=8)
def _field_names(request: RequestFields) -> list[str]:
    return [sent.name for sent in request.values() if sent.part in ("json", "form")]


def _has_password(request: RequestFields) -> bool:
    return any(map(is_password, _field_names(request)))
