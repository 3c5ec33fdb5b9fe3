"""Lists the options of curl that loadgen knows, and divides a command's words into options."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from loadgen.errors import UsageError

# In these tables, a name that ends in = takes a value.
_FOR_THE_REQUEST = """
    cacert= compressed cookie= data= data-ascii= data-binary= data-raw= data-urlencode= form= form-string= get globoff
    head header= json= location max-time= oauth2-bearer= path-as-is range= referer= request= upload-file= url=
    url-query= user= user-agent="""
# These shape curl's own output, or ask for what loadgen does anyway.
_WITHOUT_EFFECT = """
    basic create-dirs disable dump-header= fail fail-with-body http1.1 include no-buffer no-progress-meter output=
    progress-bar remote-header-name remote-name show-error silent stderr= tcp-nodelay trace= trace-ascii= verbose
    write-out="""
_NOT_APPLIED = {
    "insecure": 'loadgen always verifies certificates. For a private one, give curl\'s --cacert FILE, or ca="FILE"',
    "http2 http2-prior-knowledge http3 http1.0": "loadgen sends HTTP/1.1",
    "retry= retry-delay= retry-max-time= retry-all-errors retry-connrefused": "loadgen never sends a request twice",
    "connect-timeout=": "one time-out covers the whole request",
    "cookie-jar=": "each user keeps its own cookies, in memory",
    "max-redirs=": "loadgen has its own limit",
    "ipv4 ipv6": "write the address in the URL to choose one",
    "noproxy=": "loadgen uses no proxy",
}
_REASONS = {name.rstrip("="): reason for names, reason in _NOT_APPLIED.items() for name in names.split()}
_TAKES_VALUE = {
    f"--{name.rstrip('=')}": name.endswith("=")
    for name in " ".join([_FOR_THE_REQUEST, _WITHOUT_EFFECT, *_NOT_APPLIED]).split()
}
_LONG_FOR = {
    f"-{pair[0]}": f"--{pair[2:]}"
    for pair in """
    0:http1.0 4:ipv4 6:ipv6 #:progress-bar A:user-agent b:cookie c:cookie-jar d:data D:dump-header e:referer f:fail
    F:form g:globoff G:get H:header i:include I:head J:remote-header-name k:insecure L:location m:max-time N:no-buffer
    o:output O:remote-name q:disable r:range s:silent S:show-error T:upload-file u:user v:verbose w:write-out
    X:request""".split()  # noqa: SIM905
}


class Option(NamedTuple):
    """One option with its value. `flag` is as it was typed, and is empty for a word that belongs to no option."""

    flag: str
    value: str | None = None

    @property
    def name(self) -> str:
        return _LONG_FOR.get(self.flag, self.flag or "--url").removeprefix("--")

    @property
    def words(self) -> list[str]:
        return [word for word in (self.flag or None, self.value) if word is not None]


def read_options(words: Sequence[str], others: Mapping[str, bool] | None = None) -> Iterator[Option]:
    """Yields the options, in order. `others` are the flags of a command of ours, and whether each takes a value."""
    known = _TAKES_VALUE | {short: _TAKES_VALUE[long] for short, long in _LONG_FOR.items()} | dict(others or {})
    left = list(reversed(words))
    while left:
        word = left.pop()
        if word == "--":
            yield from (Option("", each) for each in reversed(left))
            return
        if word == "-" or not word.startswith("-"):
            yield Option("", word)
            continue
        if word.startswith("--"):
            flag, equals, rest = word.partition("=")
            flag, attached = _spelled_out(flag, known), rest if equals else None
        else:
            flag, attached = _spelled_out(word[:2], known), word[2:] or None
            if attached and not known[flag]:  # Several flags share a dash, as in -sSL.
                left.append(f"-{attached}")
                attached = None
        if known[flag] and attached is None:
            if not left:
                raise UsageError(f"Option {flag} requires an argument. Give its value after it.")
            attached = left.pop()
        elif attached is not None and not known[flag]:
            raise UsageError(f"Option {flag} takes no value. Write it alone.")
        yield Option(flag, attached)


def _spelled_out(flag: str, known: Mapping[str, bool]) -> str:
    """Completes a shortened flag, since curl accepts any start of a long option that no other shares."""
    if flag in known:
        return flag
    matches = [each for each in known if each.startswith(flag)]
    if len(matches) == 1 and matches[0] in _TAKES_VALUE:
        return matches[0]
    advice = f"Did you mean {' or '.join(matches)}?" if matches else "loadgen cannot honour it, so leave it out."
    raise UsageError(f"Option {flag} not recognized. {advice}")


def not_applied(options: Sequence[Option]) -> list[str]:
    flags = {option.flag: _REASONS[option.name] for option in options if option.name in _REASONS}
    return [f"{flag} is not applied: {reason}." for flag, reason in flags.items()]
