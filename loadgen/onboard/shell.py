"""Splits a pasted command into words as bash would, and runs none of it. shlex lacks the $'...' that browsers write."""

import re
import unicodedata

from loadgen.errors import UsageError

# A word stands for text in which an environment variable is written MARK + name + MARK. No argument can hold a NUL.
MARK = "\0"
# Before a variable's name, these say that its value is percent-encoded, or quoted as one word of a command.
ENCODED, QUOTED = "~", "%"

# The groups are atomic, since Python before 3.11.5 (Debian 12 has 3.11.2) mismatches a possessive group.
_PIECE = re.compile(
    r"""(?P<gap>[ \t]+|\\[ \t]+\n) | (?P<joined>\\\n) | \\(?P<escaped>.) | '(?P<single>[^']*)'
    | \$'(?P<ansi>(?>(?:[^'\\]|\\.)*))' | "(?P<double>(?>(?:[^"\\]|\\.)*))"
    | (?P<end>[|;>\n]|&&) | (?P<bare>(?>(?:[^ \t\n'"\\|;>&$]|\$(?!'))+)|&(?=\S))""",
    re.VERBOSE | re.DOTALL,
)
_TYPESET = re.compile("\\u00a0| [\\u2013\\u2014\\u2018\\u201c]")
_COMMENT = re.compile("#.*")
_OPENING_COMMENT = re.compile(r"#.*\s*")
_EXPANSION = re.compile(r'\\([$`"\\])|\\\n|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|(\$[({]|`)', re.ASCII)
_ANSI = re.compile(rb"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.DOTALL)
_ANSI_LETTERS = dict(zip(b"abefnrtv\\'\"?", b"\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))


class Unfinished(UsageError):
    """More lines could complete the command."""


def variable(name: str) -> str:
    return f"{MARK}{name}{MARK}"


def split(command: str) -> list[str]:
    """Returns the words up to a pipe or a redirection."""
    text = without_nul(command).replace("\r\n", "\n").strip().removeprefix("$ ")
    words: list[str] = []
    position, in_word = 0, False
    while position < len(text):
        if not in_word and (comment := (_COMMENT if words else _OPENING_COMMENT).match(text, position)):
            position = comment.end()
            continue
        if not (piece := _PIECE.match(text, position)):
            if text[position] == "&":
                break
            raise Unfinished("The curl command ends inside a quote or after a backslash. Paste all of it.")
        position, kind = piece.end(), piece.lastgroup or ""
        if kind == "end":
            _require_nothing_lost(piece[0], text[position:])
            if (
                piece[0] == ">" and in_word and words[-1] in ("1", "2")
            ):  # The digit belongs to a redirection, as in 2>/dev/null.
                words.pop()
            break
        if kind == "bare" and (typeset := _TYPESET.search(piece[0] if in_word else f" {piece[0]}")):
            raise UsageError(
                f"The curl command holds the character {unicodedata.name(typeset[0][-1]).lower()} outside quotes, as "
                "a word processor or a chat leaves it. Retype it as a plain quote, dash or space."
            )
        if kind == "gap":
            in_word = False
        elif kind != "joined":
            words.append((words.pop() if in_word else "") + _unquoted(kind, piece[kind]))
            in_word = True
    return words


def _require_nothing_lost(end: str, rest: str) -> None:
    rest = re.sub(r"(?m)^[ \t]*#.*", "", rest)
    if end in "|>" or not rest.strip():
        return
    if rest.lstrip().startswith("-"):
        raise UsageError("A line of the curl command lacks its closing backslash. Add it, or put all on one line.")
    raise UsageError("That is more than one command. Paste the one request that should be raced.")


def _unquoted(kind: str, text: str) -> str:
    if kind == "ansi":
        try:
            raw = _ANSI.sub(_ansi_escape, text.encode(errors="surrogateescape"))
        except ValueError:
            raise UsageError("The curl command holds a \\u escape that is no character. Remove it.") from None
        return without_nul(raw.decode(errors="surrogateescape"))
    return _EXPANSION.sub(_expansion, text) if kind in ("double", "bare") else text


def _expansion(match: re.Match[str]) -> str:
    if match[4]:
        raise UsageError(f"The curl command holds {match[4]}, which only a shell can work out. Put in its value.")
    name = match[2] or match[3]
    return variable(name) if name else match[1] or ""


def _ansi_escape(match: re.Match[bytes]) -> bytes:
    if match[1] or match[2]:
        return bytes([int(match[1], 16) if match[1] else int(match[2], 8) % 256])
    if match[3] or match[4]:
        return chr(int(match[3] or match[4], 16)).encode()
    return bytes([_ANSI_LETTERS[match[5][0]]]) if match[5][0] in _ANSI_LETTERS else match[0]


def without_nul(text: str) -> str:
    if MARK in text:
        raise UsageError("The curl command holds a NUL byte. Leave binary data out, and add it to the scenario after.")
    return text
