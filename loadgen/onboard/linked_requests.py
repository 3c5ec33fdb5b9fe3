"""Works out what each request of a recording needs from the earlier ones."""

import re
from collections.abc import Iterable, Sequence

from loadgen.onboard import roles
from loadgen.recording.exchange import Exchange
from loadgen.recording.links.fields import RequestFields
from loadgen.recording.links.finder import AnswerPlace, cookies_set_by, find_links
from loadgen.recording.links.nouns import TOKEN
from loadgen.recording.naming.paths import name_operations


class LinkedRecording:
    """A recording with the links between its requests, which are known by their index.

    `chosen` maps each value that the client chose for a thing it made, such as a new account's address, to the request
    that made it. A visitor is one jar of cookies.
    """

    def __init__(self, exchanges: Sequence[Exchange], names: Sequence[str] = ()) -> None:
        self.exchanges = exchanges
        self.requests = [RequestFields(each) for each in exchanges]
        self.links = find_links(self.requests)
        self.names = names or name_operations(exchanges)
        self.chosen: dict[str, int] = {}
        earlier: set[str] = set()
        for index, request in enumerate(self.requests):
            own = [sent for sent in request.values() if sent not in self.links[index]]
            for sent in own:
                is_new = sent.value not in earlier or roles.is_new_password(sent, request)
                if is_new and (roles.must_be_unique(sent, request) or roles.is_new_password(sent, request)):
                    self.chosen.setdefault(sent.value, index)
            if roles.is_accepted(request):
                earlier.update(sent.value for sent in own if sent.part in ("json", "form"))
        self.visitors = self._visitors()

    def with_needs(self, indexes: Iterable[int]) -> list[int]:
        """Returns these requests and those that gave them their ids, tokens and cookies, in order."""
        found, waiting = set(), list(indexes)
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                waiting += self._needs(index)
        return sorted(found)

    def with_history(self, indexes: Iterable[int], before: int | None = None) -> list[int]:
        """Extends `with_needs` by earlier writes to the same things, since an order is paid before it is shipped."""
        found = self.with_needs(indexes)
        last_use = {thing: index for index in found for thing in self._things(index)}
        writes = (index for index, each in enumerate(self.requests[:before]) if roles.is_accepted_write(each))
        related = [index for index in writes if any(last_use.get(each, 0) > index for each in self._things(index))]
        return self.with_needs([*found, *related])

    def _things(self, index: int) -> set[AnswerPlace]:
        links = self.links[index]
        named = (each for sent, each in links.items() if sent.part not in ("header", "cookie"))
        return {each for each in named if each.part != "cookie" and each.noun != TOKEN}

    def _needs(self, index: int) -> set[int]:
        needs = {self._origin(source) for source in self.links[index].values()}
        named = (sent for sent in self.requests[index].values() if not roles.is_password(sent.name))
        needs |= {self.chosen.get(sent.value) for sent in named}
        return {each for each in needs if each is not None and each < index}

    def _origin(self, source: AnswerPlace) -> int | None:
        """Finds the request that gave a value, skipping reads that only renewed the session's cookie."""
        while source.part == "cookie" and source.exchange is not None:
            links = self.links[source.exchange].items()
            earlier = next((each for sent, each in links if sent.part == "cookie" and sent.key == source.key), None)
            request = self.requests[source.exchange]
            if earlier is None or roles.gives_a_session(request):
                break
            if re.search("callback|log.?in|auth", request.path):
                break
            source = earlier
        return source.exchange

    def _visitors(self) -> list[int | None]:
        """Gives for each request the first that shares its cookies, or None if it neither sends nor gets any."""
        first = list(range(len(self.requests)))

        def root(index: int) -> int:
            while first[index] != index:
                first[index] = first[first[index]]
                index = first[index]
            return index

        owners: dict[tuple[str, str], int] = {}
        for index, request in enumerate(self.requests):
            for cookie in request.cookies.items():
                low, high = sorted((root(index), root(owners.setdefault(cookie, index))))
                first[high] = low
            owners |= dict.fromkeys(cookies_set_by(request).items(), index)
        return [root(at) if each.cookies or cookies_set_by(each) else None for at, each in enumerate(self.requests)]
