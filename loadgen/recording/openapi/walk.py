"""Decides which endpoint to send next, and on which things."""

import itertools
from collections.abc import Sequence
from typing import Any

from loadgen.recording.openapi.answers import Answered
from loadgen.recording.openapi.document import Endpoint
from loadgen.recording.openapi.id_sources import ECHOED, LinkSource, Needs
from loadgen.recording.openapi.names import is_about_users, is_log_in, words
from loadgen.recording.openapi.sender import EndpointSender
from loadgen.recording.openapi.values import Where

Made = dict[Endpoint, list[Answered]]
"""The things that a few requests in a row share, by the endpoint that made them."""

_MOST_PREPARATIONS = 8
_MOST_PAIRS = 150
_LONGEST_CHAIN = 8
# No earlier request would change these statuses.
_FINAL_REFUSALS = (0, 401, 405, 406, 415, 429)


class Walk:
    """Sends every endpoint. Each gets newly made things, so that none finds its thing used up or deleted by another."""

    def __init__(self, needs: dict[Endpoint, Needs], sender: EndpointSender) -> None:
        self._needs, self._sender = needs, sender
        self._recipes: dict[Endpoint, list[Endpoint]] = {}
        """Maps each accepted endpoint to those that had to go before it, as a deposit goes before a withdrawal."""
        self._tried: set[tuple[Endpoint, ...]] = set()
        self._under_way: list[Endpoint] = []
        self._pairs = 0

    def run(self) -> None:
        endpoints = sorted(self._needs, key=lambda each: len(self._needs[each]))
        last = [each for each in endpoints if is_about_users(each)]
        writes = [each for each in endpoints if each.method not in ("GET", "DELETE") and each not in last]
        deletes = [each for each in endpoints if each.method == "DELETE" and each not in last]
        self._get_all_accepted(writes)
        self._get_all_accepted([each for each in endpoints if each.method == "GET"])
        self._get_all_accepted(deletes)
        self._send_pairs(writes, writes)
        self._send_pairs(writes, deletes)
        self._get_all_accepted(sorted(last, key=lambda each: each.method == "DELETE"))

    def _get_all_accepted(self, endpoints: list[Endpoint]) -> None:
        """Tries them all again while any more succeed: a refund may wait for a payment, which waits for a checkout."""
        waiting = endpoints
        while (left := [each for each in waiting if not self._get_accepted(each)]) != waiting:
            waiting = left

    def _get_accepted(self, endpoint: Endpoint) -> bool:
        for recipe in self._recipes_to_try(endpoint):
            if (endpoint, *recipe) in self._tried:
                continue
            made: Made = {}
            if (answered := self._perform(endpoint, made, recipe)) is None:
                continue
            self._tried.add((endpoint, *recipe))
            if answered.ok:
                self._recipes[endpoint] = recipe
                if endpoint.method not in ("GET", "DELETE"):
                    self._repeat(endpoint, made)
                return True
            if answered.status in _FINAL_REFUSALS or answered.status >= 500 or is_log_in(endpoint):
                break
        return False

    def _repeat(self, endpoint: Endpoint, made: Made) -> None:
        """Sends it again, which often takes another branch, such as adding to a row that the first request inserted."""
        self._perform(endpoint, made, [], try_others=False)

    def _recipes_to_try(self, endpoint: Endpoint) -> list[list[Endpoint]]:
        known = [each for each in self._recipes if each.method not in ("GET", "DELETE") and each is not endpoint]
        related = [each for each in known if self._share_a_thing(each, endpoint)]
        # What takes no id may act on the user's own cart or wallet.
        related += [each for each in known if each not in related and "{" not in each.path and not is_log_in(each)]
        related = [each for each in related if each not in self._makers(endpoint)][:_MOST_PREPARATIONS]
        return [self._recipes.get(endpoint, []), *([each] for each in related), related]

    def _send_pairs(self, firsts: Sequence[Endpoint], seconds: Sequence[Endpoint]) -> None:
        """Sends two endpoints in a row on one thing that is ready for both, so that the search can race them."""
        for first, second in (
            itertools.combinations(firsts, 2) if firsts is seconds else itertools.product(firsts, seconds)
        ):
            both_work = first in self._recipes and second in self._recipes
            if both_work and self._share_a_thing(first, second) and self._pairs < _MOST_PAIRS:
                self._pairs += 1
                made: Made = {}
                recipe = [each for each in self._recipes[first] + self._recipes[second] if each is not first]
                if self._perform(first, made, recipe, then=second):
                    self._perform(second, made, [], try_others=False)

    def _makers(self, endpoint: Endpoint) -> set[Endpoint]:
        return {sources[0].endpoint for sources in self._needs[endpoint].values()}

    def _share_a_thing(self, one: Endpoint, other: Endpoint) -> bool:
        return not self._makers(one).isdisjoint(self._makers(other))

    def _perform(
        self,
        endpoint: Endpoint,
        made: Made,
        recipe: Sequence[Endpoint],
        try_others: bool = True,
        then: Endpoint | None = None,
    ) -> Answered | None:
        """Makes what `endpoint` and `then` need, and sends `endpoint`. Returns None if its needs could not be met."""
        if endpoint in self._under_way or len(self._under_way) >= _LONGEST_CHAIN:
            return None
        self._under_way.append(endpoint)
        try:
            for earlier in recipe:
                if earlier not in made:
                    self._perform(earlier, made, self._recipes.get(earlier, []))
            linked = self._link(endpoint, made)
            if linked is not None and then and endpoint not in self._makers(then):
                self._link(then, made)
        finally:
            self._under_way.pop()
        if linked is None:
            return None
        answered = self._sender.send(endpoint, linked, try_others)
        if answered.ok:
            made.setdefault(endpoint, []).append(answered)
        return answered

    def _link(self, endpoint: Endpoint, made: Made) -> dict[Where, Any] | None:
        linked: dict[Where, Any] = {}
        names: dict[Endpoint, list[str]] = {}
        for where, sources in sorted(self._needs[endpoint].items(), key=lambda need: need[0][0] != "path"):
            name = next(part for part in reversed(where) if isinstance(part, str))
            # from_account and to_account are two accounts, but an id and a version are of one thing.
            taken = names.setdefault(sources[0].endpoint, [])
            is_same = is_log_in(endpoint) or (where[0] == "body" and {*words(name)} <= {"id", *ECHOED})
            if name not in taken and not is_same:
                taken.append(name)
            index = taken.index(name) if name in taken else 0
            found = (self._value(source, index, made) for source in sources)
            if (value := next((each for each in found if each is not None), None)) is not None:
                linked[where] = value
            elif where[0] == "path" and endpoint in self._sender.statuses and endpoint not in self._recipes:
                return None  # A made-up id is worth one try: the scenario's set-up may have made a thing 1.
        return linked

    def _value(self, source: LinkSource, index: int, made: Made) -> Any:
        maker = source.endpoint
        if maker.method == "DELETE":
            return None
        if maker.method == "GET":
            answered = self._perform(maker, made, [], try_others=False)
            return answered.value(source.expression, index) if answered and answered.ok else None
        while len(made.get(maker, ())) <= index:
            if not self._make(maker, made):
                return None
        value = made[maker][index].value(source.expression)
        if source.expression == "url" and value is not None and "/" not in str(value):
            ending = "/" if maker.template.endswith("/") else ""
            return f"{maker.template.rstrip('/')}/{value}{ending}"
        return value

    def _make(self, maker: Endpoint, made: Made) -> bool:
        if maker not in self._recipes and (maker,) in self._tried:
            return False
        answered = self._perform(maker, made, self._recipes.get(maker, []))
        if answered and not answered.ok and maker in self._recipes:
            # It may have succeeded on what another request had left behind, such as a full cart.
            self._tried.add((maker, *self._recipes[maker]))
            if self._get_accepted(maker):
                answered = self._perform(maker, made, self._recipes[maker])
        return bool(answered and answered.ok)
