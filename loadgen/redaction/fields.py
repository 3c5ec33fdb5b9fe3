"""Finds the value that follows a telling name in text of any kind, and tells it from code such as `token = f(x)`."""

import re
from typing import NamedTuple

from loadgen.redaction.names import Telling, could_be_credential, is_plain, telling


class Found(NamedTuple):
    start: int
    end: int
    telling: Telling


_QUOTE = r"""\\{0,7}["']|&quot;|&\#(?:x27|39|34);|%22"""
_BREAK = r"(?:\r?\n|(?:\\{1,2}r)?\\{1,2}n)"
# This is matched backwards from within the name. An escape such as \n, \u0026 or %26 is no part of it.
_NAME_START = re.compile(r"(?:(?![a-z]\\|\w{4}u\\|[0-9a-fA-F]{2}%)[\w-]){0,60}")
_NAME_END = re.compile(r"[\w-]{0,40}")
_JOINT = re.compile(
    rf"(?:\]|%5[dD])?(?P<closed>{_QUOTE})?\]?"
    rf"(?P<joint>\s{{0,4}}(?:=>|:=|==|[:=]|%3[dDaA])[ \t]{{0,4}}|, ?|>| value=| "
    rf"|{_BREAK}(?:.{{1,99}}?{_BREAK})??{_BREAK})"
    rf"(?:(?:\[\s{{0,20}})?[bu]?(?P<quote>{_QUOTE}))?"
)
_QUOTED = {
    '"': re.compile(r'(?:[^"\\\n]|\\.)*'),
    "'": re.compile(r"""(?:[^'"\\\n]|\\.|"(?![,}\]]))*"""),
    '\\"': re.compile(r'(?:[^"\\\n]|\\\\\\"|\\[^"])*'),
}
_OTHERWISE_QUOTED = re.compile(r"""(?:(?!&quot;|&\#(?:x27|39|34);|%22)[^"'\\\n])*""")
_BARE = re.compile(r"""(?:[^\s&"'`\\,;)<>]|\\/)*""")
_REST_OF_LINE = re.compile(r"""[^\r\n"'`\\<]*+""")
_NUMBER = re.compile(r"\d++(?![.\w])")
_SHORT_NUMBERS = re.compile(r"pin|otp|cv[vc]|pass|pw|code", re.I)
_WHOLE_LINE = ("authorization", "cookie")
_BEFORE_A_PARAMETER = ("?", "&", "&amp;", "\\u0026", "%3F", "%26")

is_placeholder = re.compile(
    r"(?i:(?:bearer|basic|token) ?(?=[%${\[]|$))?"
    r"(?:%s|%\(\w+\)?s?|\$?\{[A-Za-z_][\w.]*[}(\[]?|\$\d\d?|\?|\*+|\.\.\.|\[redacted\]?)?"
).fullmatch
# The quote closed a string that ends in the name, as in "token: " + token.
_BETWEEN_STRINGS = re.compile(r"[\s,:)\]}]|\.\w+\(|\+[\w.()]+(?:\+|\)?$)").match
_CONSTANTS = frozenset({"none", "null", "nil", "true", "false", "undefined", "await", "lambda", "str", "required"})
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*[(\[]|[(\[{]|:[a-z_]+$").match
_ANNOTATION = re.compile(r"[A-Z][A-Za-z]+(?:,|\)| [=|] )").match
_IDENTIFIER = re.compile(
    r"(?:[a-z_]+\d{0,3})(?:[._][A-Za-z_]+\d{0,3})+|[A-Z]+(?:_[A-Z]+)+|(?:[A-Z]?[a-z]{2,})(?:[A-Z][a-z]{2,})+"
).fullmatch


def value_after(text: str, position: int) -> Found | None:
    """`position` is the first letter of a telling word, which may be the end of a longer name."""
    before = _NAME_START.match(text[max(0, position - 64) : position][::-1])
    after = _NAME_END.match(text, position)
    assert before and after
    start = position - before.end()
    name = text[start : after.end()]
    lead = text[max(0, start - 12) : start]
    # In a URL, `code` is how OAuth and log-in links hand over a credential. Elsewhere it names an error or a product.
    strength = "possible" if name == "code" and lead.endswith(_BEFORE_A_PARAMETER) else telling(name)
    if not strength or not (joint := _JOINT.match(text, after.end())):
        return None
    end = _quoted_end(text, name, lead, joint) if joint["quote"] else _bare_end(text, name, lead, joint)
    value = text[joint.end() : end]
    if is_placeholder(value) or (strength == "possible" and not could_be_credential(name, value)):
        return None
    return Found(joint.end(), end, strength)


def _quoted_end(text: str, name: str, lead: str, joint: re.Match[str]) -> int:
    """Returns where the quoted value ends, or where it would start if there is none."""
    start, sign = joint.end(), joint["joint"].strip()
    end = _end(_QUOTED.get(joint["quote"], _OTHERWISE_QUOTED), text, start)
    if sign == ",":  # A comma counts only in a pair, such as (b'cookie', b'...').
        is_value = bool(re.search(r"""\(b?["']$""", lead)) and text[end + 1 : end + 2] == ")"
        is_value &= "-" in name or name.lower() in _WHOLE_LINE
    elif joint["joint"] == " ":  # A space counts only in SQL's PASSWORD 'x', or after a flag.
        is_value = name.startswith("-") or "passw" in name.lower()
    else:
        is_value = True
    return end if is_value and (joint["closed"] or not _BETWEEN_STRINGS(text[start:end])) else start


def _bare_end(text: str, name: str, lead: str, joint: re.Match[str]) -> int:
    start, sign = joint.end(), joint["joint"]
    if sign == ">":
        end = _end(_REST_OF_LINE, text, start)
        return end if re.search(r"<(?:\w+:)?$", lead) and text.startswith(("</", "<\\/"), end) else start
    if sign.endswith(("\n", "n")):
        return _end(_REST_OF_LINE, text, start) if re.search(r'name=\\*"[\w\[]*$', lead) else start
    if joint["closed"]:
        end = _end(_NUMBER, text, start)
        return end if "," not in sign and end - start >= (3 if _SHORT_NUMBERS.search(name) else 6) else start
    value = text[start : _end(_BARE, text, start)]
    value = value if value.startswith(("{", "${")) else value.rstrip("]}")
    end = start + len(value)
    if sign.lower() == "%3d":
        return start + len(value.partition("%26")[0])
    if name.startswith("-") or (sign == "=" and lead.endswith(_BEFORE_A_PARAMETER)):
        return start if value.startswith("-") and sign == " " else end
    if sign.strip() in ("", ",") or value.lower() in _CONSTANTS or _EXPRESSION(value):
        return start
    if ":" in sign and name.lower().endswith(_WHOLE_LINE):
        return _end(_REST_OF_LINE, text, start)
    if sign == ": " and _ANNOTATION(text, start):
        return start
    return start if _is_code_or_prose(name, sign, value, text[end : end + 1]) else end


def _is_code_or_prose(name: str, sign: str, value: str, following: str) -> bool:
    if value.lower() == name.lower() or (name.lower() == "pwd" and value.startswith("/")):
        return True
    word = value.rstrip(".:")
    is_variable = bool(_IDENTIFIER(word))
    if following in (",", ")", "`") and "=" in sign and (is_variable or (len(value) < 6 and value.isalpha())):
        return True
    if sign == "=":
        return is_variable and "." in word and bool(telling(word))
    # Prose says "invalid token: expired", but it has no `api_key` or `db_password`, and no "password: x" ends its line.
    is_compound = "_" in name or "-" in name or not is_plain(name)
    ends_line = "passw" in name.lower() and following in ("", "\n", "\r")
    if telling(name) == "sure" and (is_compound or ends_line) and sign != ":":
        return is_variable and ("." in word or name.lower() in word.lower())
    if value.isdigit():
        return len(value) < (4 if _SHORT_NUMBERS.search(name) else 6)
    return len(value) < 6 or is_plain(word) or is_variable


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
