"""Guesses which of a recording's earlier requests a race needs. Each guess is wider than the one before."""

import re
from collections.abc import Iterator, Sequence

from loadgen.onboard import roles
from loadgen.onboard.linked_requests import LinkedRecording
from loadgen.recording.links import nouns
from loadgen.recording.links.fields import leaves, parse_json
from loadgen.recording.links.finder import AnswerPlace
from loadgen.stores.access import Access, common, total


def set_ups(
    recording: LinkedRecording, access: Sequence[Access], pair: tuple[int, int], before: Sequence[int]
) -> Iterator[list[int]]:
    """Yields each guess as a list of requests. The race begins in the state that the requests `before` led to."""
    _link_by_tables(recording, access)
    requests, sent = recording.requests, set(before)

    def writes(index: int) -> bool:
        # A read that writes has filled a cache, or it is a link such as /confirm?code=.
        request = requests[index]
        return roles.is_accepted_write(request) or (roles.is_accepted(request) and bool(access[index].writes))

    def earlier(indexes: Sequence[int]) -> list[int]:
        """Keeps those that may go before the race. That includes a later log-in, which one of the two may need."""
        later = (
            each for each in indexes if each not in pair and (roles.gives_a_session(requests[each]) or not writes(each))
        )
        return sorted({*later, *sent.intersection(indexes)})

    def feeding(indexes: Sequence[int]) -> list[int]:
        """Finds the writes that these requests read.

        Log-ins are left out, since every request reads the sessions and finds its own by its cookie.
        """
        read = total(access[each] for each in (*indexes, *pair) if not roles.gives_a_session(requests[each])).reads
        others = (each for each in before if writes(each) and not roles.gives_a_session(requests[each]))
        return [each for each in others if common(access[each].writes, read)]

    related = earlier(recording.with_history(pair, max(before, default=-1) + 1))
    named = {value for each in pair for value in _own_values(recording, each)}
    alike = [each for each in feeding(related) if named & _own_values(recording, each)]
    widest = related
    while (wider := earlier(recording.with_needs([*widest, *feeding(widest)]))) != widest:
        widest = wider
    everything = earlier(recording.with_needs([*pair, *filter(writes, before)]))
    least, more = earlier(recording.with_needs(pair)), earlier(recording.with_needs([*related, *alike]))
    yield from map(list, dict.fromkeys(map(tuple, (least, related, more, widest, everything))))


def _own_values(recording: LinkedRecording, index: int) -> set[str]:
    """Returns the values that a request takes from no answer, such as the SPRING of /coupons/SPRING."""
    route = set(re.split("[ /]", recording.names[index]))
    sent = (each for each in recording.requests[index].values() if each.part not in ("header", "cookie"))
    return {each.value for each in sent if each not in recording.links[index]} - route


def _link_by_tables(recording: LinkedRecording, access: Sequence[Access]) -> None:
    """Links an id to the request that made it in a table that this request reads.

    Names alone do not show that /like/7 means the post 7.
    """
    made: dict[str, list[AnswerPlace]] = {}
    for index, request in enumerate(recording.requests):
        for sent in request.values():
            is_id = sent.part == "path" or (sent.part in ("json", "form", "query") and nouns.is_id(sent.name))
            if is_id and sent not in recording.links[index]:
                for source in reversed(made.get(sent.value, [])):
                    if common(access[source.exchange or 0].writes, access[index].reads):
                        recording.links[index][sent] = source
                        break
        if request.exchange.status == 201 and not roles.gives_a_session(request):
            for key, value in leaves(parse_json(request.exchange.answer)):
                if key in (("id",), ("data", "id")):
                    source = AnswerPlace(index, "json", key, nouns.of_path(request.segments), isinstance(value, int))
                    made.setdefault(str(value), []).append(source)
