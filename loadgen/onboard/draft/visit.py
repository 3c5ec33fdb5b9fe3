"""Chooses which recorded requests a load scenario sends: one log-in, and one visit that is repeated."""

import collections
import itertools
from typing import NamedTuple

from loadgen.onboard import roles
from loadgen.onboard.linked_requests import LinkedRecording
from loadgen.onboard.script.bodies import ScriptCall
from loadgen.recording.exchange import header
from loadgen.recording.har.reader import NO_BODY
from loadgen.recording.links.finder import split_location
from loadgen.wire.redirects import REDIRECTS

MOST_REQUESTS = 100
_NOT_WHOLE = "without a body, or in need of such a one"
_LONGEST_WHOLE_VISIT = 25
_LARGEST_BODY = 100_000
_SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.3, 10


class Visit(NamedTuple):
    """The calls that a load scenario makes. `left_out` counts the other requests, by the reason."""

    log_in: list[ScriptCall]
    steps: list[ScriptCall]
    left_out: dict[str, int]


def choose(recording: LinkedRecording) -> Visit:
    """Keeps a short recording whole. Of a long one, such as a test suite's, it sends each operation name once."""
    redirected = {index: hop for index in range(len(recording.requests)) if (hop := _hop(recording, index))}
    forms = {recording.names[index] for index in redirected}
    reasons = [_reason_to_leave_out(recording, index, forms) for index in range(len(recording.requests))]
    _avoid_needing(recording, reasons)
    hops = set(redirected.values())
    usable = [index for index, reason in enumerate(reasons) if not reason and index not in hops]
    is_whole = len(usable) <= _LONGEST_WHOLE_VISIT
    kept = _without_polls(recording, usable) if is_whole else _one_of_each(recording, usable)
    led_here = {hop: index for index, hop in redirected.items()}
    while more := {led_here[each] for each in kept if each in led_here} - set(kept):
        kept = recording.with_needs([*kept, *more])
    chains = _chains(recording, kept, redirected)
    first = _log_in(recording, chains)
    sent = {each for index, chain in chains.items() for each in (index, *chain)}
    left_out = collections.Counter(why or "repeated" for index, why in enumerate(reasons) if index not in sent)
    rest = [index for index in chains if index not in first]
    pauses = [0.0, *(_pause(recording, *two, is_whole) for two in itertools.pairwise(rest))]
    return Visit(
        [ScriptCall(index, recording.names[index], chains[index], checked=True) for index in chains if index in first],
        [
            ScriptCall(index, recording.names[index], chains[index], pause)
            for index, pause in zip(rest, pauses, strict=False)
        ],
        dict(left_out),
    )


def _reason_to_leave_out(recording: LinkedRecording, index: int, forms: set[str]) -> str | None:
    request = recording.requests[index]
    exchange = request.exchange
    # A form that succeeds with a redirect comes back as a page when it is refused.
    is_shown_again = exchange.method == "POST" and exchange.status == 200 and recording.names[index] in forms
    if not roles.is_accepted(request) or is_shown_again:
        return "refused or failed"
    if roles.is_log_out(request):
        return "logging out"
    if exchange.skip_reason == NO_BODY:
        return _NOT_WHOLE
    if exchange.status == 101 or (len(exchange.body) > _LARGEST_BODY and not request.is_multipart):
        return "too large, or not HTTP"
    return None


def _avoid_needing(recording: LinkedRecording, reasons: list[str | None]) -> None:
    """Mends the links to requests that are left out.

    A form's second try takes its token from the first try's source. A request that needs one with a lost body is left
    out too.
    """
    for index, links in enumerate(recording.links):
        for sent, source in links.items():
            if source.exchange is None or not (why := reasons[source.exchange]):
                continue
            earlier = (each for each in recording.links[source.exchange].values() if each[1:3] == source[1:3])
            if why == _NOT_WHOLE and source.part != "cookie":
                reasons[index] = _NOT_WHOLE
            elif source.part in ("hidden", "cookie"):
                links[sent] = next(earlier, source)


def _hop(recording: LinkedRecording, index: int) -> int | None:
    """Finds the request with which the client followed this one's redirect."""
    exchange = recording.exchanges[index]
    if exchange.status not in REDIRECTS:
        return None
    segments, query = split_location(header(exchange.answer_headers, "location"))
    target = "/".join(segments) + (f"?{query}" if query else "")
    method = exchange.method if exchange.status in (307, 308) else "GET"
    later = enumerate(recording.exchanges[index + 1 : index + 5], index + 1)
    return next((at for at, each in later if (each.method, each.target) == (method, target)), None)


def _without_polls(recording: LinkedRecording, usable: list[int]) -> list[int]:
    def read(index: int) -> object:
        return recording.exchanges[index].target if recording.exchanges[index].method == "GET" else index

    return recording.with_needs(next(run) for _, run in itertools.groupby(usable, read))


def _one_of_each(recording: LinkedRecording, usable: list[int]) -> list[int]:
    kept: list[int] = []
    covered: set[str] = set()
    for index in usable:
        if recording.names[index] not in covered and len(kept) < MOST_REQUESTS:
            kept = sorted({*kept, *recording.with_history([index])})
            covered = {recording.names[each] for each in kept}
    return kept


def _chains(recording: LinkedRecording, kept: list[int], redirected: dict[int, int]) -> dict[int, tuple[int, ...]]:
    """Maps each request that is a call of its own to its hops. `follow=True` shows only a chain's last answer."""
    chains: dict[int, tuple[int, ...]] = {}
    followed: set[int] = set()
    for index in (index for index in kept if index not in followed):
        chain = [index]
        while chain[-1] in redirected:
            chain.append(redirected[chain[-1]])
        read = (each for user in kept if user not in chain for each in recording.links[user].values())
        is_hidden = any(
            each.exchange in chain[:-1]
            and each.part != "cookie"
            and (each.exchange, each.part) != (chain[-2], "location")
            for each in read
        )
        can_follow = not is_hidden and (recording.exchanges[chain[-1]].status or 500) < 400
        chains[index] = tuple(chain[1:]) if can_follow else ()
        followed.update(chains[index])
    return chains


def _log_in(recording: LinkedRecording, chains: dict[int, tuple[int, ...]]) -> set[int]:
    """Returns the log-in and the pages that it needs. If nothing else was recorded, it is the work, and no set-up."""
    requests = recording.requests
    own = [index for index in chains if roles.gives_a_session(requests[index])]
    paths = {requests[index].path for index in own}
    landed = {index: requests[(index, *chain)[-1]].path for index, chain in chains.items()}
    pages = [index for index in chains if landed[index] in paths and index < max(own)]
    needs = set(recording.with_needs([*own, *pages]))
    first = {index for index, chain in chains.items() if needs & {index, *chain}}
    return first if len(first) < len(chains) else set()


def _pause(recording: LinkedRecording, earlier: int, later: int, is_whole: bool) -> float:
    """Returns the time for which the client sent nothing."""
    exchanges = recording.exchanges[earlier if is_whole else later - 1 : later + 1]
    idle_s = sum(max(0, after.sent_s - one.sent_s - one.latency_s) for one, after in itertools.pairwise(exchanges))
    return min(round(idle_s, 1), LONGEST_PAUSE_S) if idle_s >= _SHORTEST_PAUSE_S else 0
