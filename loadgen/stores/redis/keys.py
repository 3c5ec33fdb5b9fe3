"""Which keys a Redis command reads and writes."""

import hashlib
import re

from loadgen.stores.access import Access, Catalogue, Resource
from loadgen.stores.redis.command import PUBLISHING, RedisCommand
from loadgen.stores.tokens import pattern
from loadgen.stores.wire import PARAMETER_BYTES, WireStep

ANY = ""
_READS = re.compile(
    r"M?GET|GET(RANGE|BIT)|EXISTS|TYPE|P?TTL|STRLEN|WATCH|KEYS|[HSZ]?SCAN|BIT(COUNT|POS)|PFCOUNT|\w+_RO|"
    r"H(M?GET|GETALL|EXISTS|KEYS|VALS|LEN)|L(LEN|RANGE|INDEX|POS)|S(CARD|M?ISMEMBER|MEMBERS|RANDMEMBER|INTER|UNION|DIFF)|"
    r"Z(CARD|COUNT|M?SCORE|(REV)?(RANK|RANGE(BY\w+)?))|X(LEN|(REV)?RANGE|READ|PENDING|INFO)|"
    r"P?EXPIRETIME|DUMP|LCS|DBSIZE|RANDOMKEY|HSTRLEN|[HZ]RAND\w+|ZLEXCOUNT|Z(INTER|UNION|DIFF)|[SZ]INTERCARD|"
    r"GEO(POS|DIST|HASH|SEARCH)"
)
_ALL_ARE_KEYS = re.compile(
    r"DEL|UNLINK|MGET|EXISTS|WATCH|TOUCH|RENAME(NX)?|RPOPLPUSH|S(INTER|UNION|DIFF)(STORE)?|PF(COUNT|MERGE)"
)
_TWO_KEYS = frozenset({"LMOVE", "BLMOVE", "BRPOPLPUSH", "SMOVE", "COPY", "LCS", "ZRANGESTORE", "GEOSEARCHSTORE"})
_WAITS_ON_SEVERAL = re.compile(r"B[LR]POP|BZPOP(MIN|MAX)|B[LZ]MPOP|XREAD(GROUP)?")
# Their keys are not named, or follow a count, a subcommand or an option.
_ANY_KEY = re.compile(
    r"KEYS|SCAN|RANDOMKEY|FLUSH\w+|SWAPDB|DBSIZE|SORT\w*|BITOP|[LZ]MPOP|Z(INTER|UNION|DIFF)\w*|SINTERCARD|GEORADIUS\w*|"
    r"X(GROUP|INFO)|OBJECT|MEMORY|DEBUG|MIGRATE|FT\..+|\w+\.(M\w+|\w+RULE|QUERYINDEX)"
)
_NO_DATA = re.compile(r"[PS]?(UN)?SUBSCRIBE|PUBSUB|SCRIPT|UNWATCH|TIME")
_CALL = re.compile(r"""\bp?call\b(?:\(\s*['"](\w+)['"]\s*,\s*KEYS\[\d+\]\s*[,)])?""")


class KeyCatalogue(Catalogue):
    """A script may build the names of keys, so it can read any, unless its text was seen and shows that it does not."""

    def __init__(self) -> None:
        self._plain_scripts: dict[str, bool] = {}
        """Whether each of those that name all their keys only reads."""

    def access(self, step: WireStep) -> Access:
        reads, writes = (frozenset(Resource(step.store, pattern(key)) for key in keys) for keys in self._keys(step))
        return Access(reads, writes)

    def _keys(self, step: WireStep) -> tuple[list[str], list[str]]:
        """Gives the keys that it reads, and those that it writes."""
        words = [word or "" for word in step.parameters]
        keys = _named(step, words)
        if step.text in PUBLISHING:
            return [], keys
        written = [] if _READS.fullmatch(step.text) else keys
        if step.text == "SCRIPT" and words[1:]:
            self._learn(words[1])
        elif step.text.startswith(("EVAL", "FCALL")) and words:
            digest = self._learn(words[0]) if step.text in ("EVAL", "EVAL_RO") else words[0].lower()
            if digest not in self._plain_scripts:
                return [*keys, ANY], written
            return keys, [] if self._plain_scripts[digest] else written
        return keys, written

    def _learn(self, script: str) -> str:
        digest = hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
        commands = [name.upper() for name in _CALL.findall(script)]
        if len(script.encode()) < PARAMETER_BYTES and all(map(_takes_one_key, commands)):
            self._plain_scripts[digest] = all(map(_READS.fullmatch, commands))
        return digest


def _takes_one_key(command: str) -> bool:
    several = any(each.fullmatch(command) for each in (_ALL_ARE_KEYS, _ANY_KEY, _WAITS_ON_SEVERAL))
    several |= command in _TWO_KEYS or command.startswith("MSET")
    return command in ("DEL", "EXISTS") or bool(command and not several)


def _named(step: WireStep, words: list[str]) -> list[str]:
    if _NO_DATA.fullmatch(step.text):
        return []
    if _ANY_KEY.fullmatch(step.text):
        return [ANY]
    cut_off = [ANY] if step.cut else []
    if step.text.startswith(("EVAL", "FCALL")):
        count = int(words[1]) if words[1:] and words[1].isdecimal() else 0
        return words[2 : 2 + count] + ([] if 0 < count <= len(words) - 2 else [ANY])
    if step.text.startswith("MSET"):
        return words[::2] + cut_off
    if _ALL_ARE_KEYS.fullmatch(step.text):
        return words + cut_off
    if _WAITS_ON_SEVERAL.fullmatch(step.text):
        return RedisCommand(step).awaited_keys + cut_off
    if step.text in _TWO_KEYS:
        return words[:2]
    return [key] if (key := RedisCommand(step).key) else []
