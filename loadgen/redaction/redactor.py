"""Keeps credentials out of everything that reaches the run folder or the terminal."""

import html
import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import msgspec
from ahocorasick_rs import AhoCorasick, MatchKind

from loadgen.redaction.credentials import MASK, TELLING_WORDS, mask_by_shape

T = TypeVar("T")

# A cookie such as `seen=1` is no credential, and masking every "1" would destroy the evidence.
SHORTEST_LEARNED = 6
# A body or a message can be cut in the middle of a secret. A shorter start than this may well be an ordinary word.
SHORTEST_START = 10
# A service that sets a new cookie with each response would otherwise grow the set without end.
MOST_LEARNED = 200_000
# These fields hold loadgen's own words, which readers of the files match on.
_OWN_WORDS = frozenset(
    {"outcome", "error", "phase", "verdict", "kind", "type", "command", "mode", "explains", "folder", "arrivals"}
)
_TELLING = AhoCorasick(TELLING_WORDS)


class _Group:
    """Some secrets, and a finder of each spelling that they take. With `starts`, also of what a cut leaves of one."""

    def __init__(self, secrets: set[str], *, starts: bool = False) -> None:
        self.secrets = secrets
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        if starts:
            spellings |= {text[:end] for text in spellings for end in range(SHORTEST_START, min(len(text), 1000))}
        self.finder = AhoCorasick(spellings, matchkind=MatchKind.LeftmostLongest)


def _spellings(secret: str) -> set[str]:
    """As it is, and as JSON, Python, HTML, a URL or a shell quotes it; each also inside a JSON string."""
    if re.fullmatch(r"[A-Za-z0-9_.-]+", secret):
        return {secret}
    quoted = {
        secret,
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("/", "\\/"),
    }
    quoted |= {repr(secret)[1:-1], repr(f'"{secret}')[2:-1], repr(secret.encode())[2:-1], html.escape(secret)}
    quoted |= {quote(secret), quote(secret, safe=""), quote_plus(secret), secret.replace("'", "'\"'\"'")}
    return quoted | {json.dumps(text, ensure_ascii=False)[1:-1] for text in quoted}


class Redactor:
    def __init__(self) -> None:
        self._declared: list[_Group] = []
        self._learned: list[_Group] = []
        self.revision = 0
        """Goes up whenever text that was clean before might not be now."""

    def declare(self, secrets: Iterable[str], shortest: int = 1) -> None:
        """The few secrets that are known before any load. Those that the user names are masked at any length."""
        if new := self._new(secrets, shortest):
            self._declared.append(_Group(new, starts=True))

    def learn(self, secrets: Iterable[str]) -> None:
        """Values seen where credentials stand."""
        if not (new := self._new(secrets, SHORTEST_LEARNED)):
            return
        # Merging groups of like size, as a binary counter carries, keeps both the rebuilds and the searches few.
        while self._learned and len(self._learned[-1].secrets) <= min(2 * len(new), MOST_LEARNED // 8):
            new |= self._learned.pop().secrets
        self._learned.append(_Group(new))
        while len(self._learned) > 2 and sum(len(group.secrets) for group in self._learned) > MOST_LEARNED:
            del self._learned[1]  # The first group holds the log-ins' tokens.

    def text(self, text: str) -> str:
        text = text.encode(errors="replace").decode()
        found = sorted(span[1:] for group in self._groups() for span in group.finder.find_matches_as_indexes(text))
        pieces, position = [], 0
        for start, end in found:
            if start >= position:
                pieces += [text[position:start], MASK]
            position = max(position, end)
        return mask_by_shape("".join(pieces) + text[position:])

    def record(self, record: T) -> T:
        """A copy of a Struct with every text in it redacted."""
        return msgspec.convert(self._walk(msgspec.to_builtins(record)), type(record))

    def lines(self, block: bytes) -> bytes:
        """JSON Lines. Secrets are masked inside strings only: one made of digits may also occur in a time."""
        if not self._suspect(block):
            return block
        return b"".join(
            msgspec.json.encode(self._walk(msgspec.json.decode(line))) + b"\n" if self._suspect(line) else line
            for line in block.splitlines(keepends=True)
        )

    def _groups(self) -> list[_Group]:
        return self._declared + self._learned

    def _new(self, secrets: Iterable[str], shortest: int) -> set[str]:
        new = {secret.encode(errors="replace").decode() for secret in secrets if len(secret) >= shortest}
        for group in self._groups():
            new -= group.secrets
        self.revision += bool(new)
        return new

    def _suspect(self, block: bytes) -> bool:
        text = block.decode()
        return bool(_TELLING.find_matches_as_indexes(text.lower())) or any(
            group.finder.find_matches_as_indexes(text) for group in self._groups()
        )

    def _walk(self, value: Any, own: frozenset[str] = _OWN_WORDS) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self._walk(item, own) for item in value]
        if isinstance(value, dict):
            if not own:
                return {self.text(name): self._walk(item, own) for name, item in value.items()}
            # An operation's `value` is the user's own JSON, where anything may be a secret.
            return {
                name: item if name in own else self._walk(item, frozenset() if name == "value" else own)
                for name, item in value.items()
            }
        return value
