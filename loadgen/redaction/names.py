"""Recognises a telling name: that of a field, a parameter or a variable whose value is a credential."""

import functools
import re
from typing import Literal

Telling = Literal["sure", "possible"]
"""`password` is sure. `key` is possible: it names a cache key as often as an API key."""

_LONG = ("passw", "passphrase", "passcode", "secret", "token", "authorization", "cookie", "credential", "signature")
_SHORT = (
    *("key", "keyid", "key_id", "pwd", "pw", "pass", "pin", "otp", "cvv", "cvc", "jwt", "sig", "auth", "csrf", "xsrf"),
    *("session", "sess", "sid", "sessionid", "session_id", "session-id", "_verifier", "_assertion"),
    *("cardnumber", "card_number"),
)
_CODES = ("auth", "verification", "otp", "mfa", "pin", "reset", "recovery", "access", "security")
_AFTER_A_NAME = ("=", " =", ":", '"', "'", "\\", ">", "]", "&quot;", "&#", "%3d", "%5d", "%22")

NAME_MARKS = (
    *_LONG,
    *(name + after for name in _SHORT for after in _AFTER_A_NAME),
    *(f"{name}{joint}code" for name in _CODES for joint in ("", "_")),
    *("code=", "code%3d"),
    *(f"-{name} " for name in ("key", "pass", "pwd", "auth")),
)
"""In lower case, any text with a telling name before a value holds one of these. They are quick to search for."""

_KEYS = "api|access|secret|private|auth|app|client|license|master|admin|service|subscription|functions|signing|account"
_SURE = re.compile(
    r"(?:passw(?:or)?d(?:_?(?:\d|confirm|confirmation|again|repeat|hash|new|old))?|passphrase|passcode|secret|token"
    rf"|authorization|cookie|credentials?|jwt|(?:{_KEYS}|session|encryption)_?key(?:_?id)?|sess(?:ion)?_?id"
    rf"|secret_key_base|card_?number|code_verifier|client_assertion|(?:{'|'.join(_CODES)})_?code"
    r"|(?:^|_)(?:pwd|pw|pass|pin|t?otp|cv[vc]|[cx]srf))$"
)
_POSSIBLE = re.compile(
    r"(?:^key|(?:^|_)(?:o?auth|session|sess|sid|sig|signature)|(?:idempotency|request|fencing|lock|page)_token)$"
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]{1,15}(?:_[a-z]{1,15})*|[A-Z]{1,10}(?:_[A-Z]{1,10})*").fullmatch


@functools.lru_cache(maxsize=4096)
def telling(name: str) -> Telling | None:
    """Judges a name by its end: `access_token` and `user[password]` are telling, and `token_type` is not."""
    words = re.sub(r"[\W_]+", "_", _WORD_START.sub("_", name[-80:])).strip("_").lower()
    if _POSSIBLE.search(words):
        return "possible"
    return "sure" if _SURE.search(words) else None


def is_plain(value: str) -> bool:
    """Says whether a value is made of ordinary words, such as `expired` or `created_at`."""
    return _PLAIN_WORDS(value) is not None


def could_be_credential(name: str, value: str) -> bool:
    """Judges the value of a name that is only possible. `order:17` and `a/b.png` are keys of another sort."""
    if len(value) < 6 or is_plain(value):
        return False
    if name.lower() != "key":
        return True
    return len(value) >= 8 and not re.search(r"[:\s]|/.*\.\w+$", value)
