"""Sets of known secrets, which find each of them in a text however it is quoted."""

import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

# A body or a message can be cut in the middle of a secret. A shorter start than this may well be an ordinary word.
SHORTEST_START = 10
# A service that sets a new cookie with each response would otherwise grow a set without end.
MOST_LEARNED = 200_000
MOST_CHARACTERS = 32 * MOST_LEARNED
_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_.-]+").fullmatch


class _Group:
    """Some secrets, and a finder of each spelling that they take."""

    def __init__(self, secrets: set[str], thorough: bool) -> None:
        self.secrets = secrets
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        if thorough:
            spellings |= {text[:end] for text in spellings for end in range(SHORTEST_START, min(len(text), 1000))}
            spellings |= {base64.b64encode(text.encode()).decode().rstrip("=") for text in secrets if len(text) > 5}
        # A short secret counts as 32 characters, for what its entry costs.
        self.size = sum(max(32, len(spelling)) for spelling in spellings)
        # A DFA is the quickest to search, and takes hundreds of bytes for each character.
        kind = Implementation.DFA if self.size < 4000 else Implementation.ContiguousNFA
        self.finder = AhoCorasick(spellings, MatchKind.LeftmostLongest, store_patterns=False, implementation=kind)


class KnownSecrets:
    """A `thorough` set is for a few secrets: it also finds their base64 and their starts, and forgets none."""

    def __init__(self, *, thorough: bool = False) -> None:
        self._thorough = thorough
        self._groups: list[_Group] = []

    def add(self, secrets: set[str]) -> bool:
        """Whether any was new."""
        groups = self._groups
        for group in groups:
            secrets = secrets - group.secrets
        if not secrets:
            return False
        # Merging groups of like size, as a binary counter carries, keeps both the rebuilds and the searches few.
        while groups and len(groups[-1].secrets) <= 2 * len(secrets) and groups[-1].size <= MOST_CHARACTERS // 16:
            secrets |= groups.pop().secrets
        groups.append(_Group(secrets, self._thorough))
        while not self._thorough and len(groups) > 2 and sum(group.size for group in groups) > MOST_CHARACTERS:
            del groups[1]  # The first group holds the log-ins' tokens.
        return True

    def find(self, text: str) -> list[tuple[int, int]]:
        return [span[1:] for group in self._groups for span in group.finder.find_matches_as_indexes(text)]

    def finders(self) -> list[AhoCorasick]:
        return [group.finder for group in self._groups]


def _spellings(secret: str) -> set[str]:
    """As it is, and as JSON, Python, HTML, a URL or a shell quotes it; each also inside a JSON string."""
    if _NEEDS_NO_QUOTING(secret):
        return {secret}
    in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    quoted = {secret, in_json, json.dumps(secret)[1:-1], secret.replace("/", "\\/")}
    quoted.add(re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", in_json))  # As Go writes JSON.
    quoted |= {repr(secret)[1:-1], repr(f'"{secret}')[2:-1], repr(secret.encode())[2:-1], html.escape(secret)}
    quoted |= {quote(secret), quote(secret, safe=""), quote_plus(secret), secret.replace("'", "'\"'\"'")}
    return quoted | {json.dumps(text, ensure_ascii=False)[1:-1] for text in quoted}
