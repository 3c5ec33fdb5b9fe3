"""The fake upstreams that a scenario declares."""

import contextlib
import functools
from pathlib import Path
from typing import Self

from loadgen.scenario.faults import UpstreamFault
from loadgen.scenario.model import Scenario
from loadgen.scenario.parts import Upstream
from loadgen.stores.base import ProfileWords, Store, StoreSite
from loadgen.stores.upstream.fake import FakeUpstream
from loadgen.stores.upstream.meaning import UpstreamCall
from loadgen.stores.upstream.reader import UpstreamReader
from loadgen.stores.upstream.server import serve


class UpstreamStore(Store):
    name = "upstream"
    title = "Upstream"
    in_a_sentence = "the upstream"
    step_noun = "upstream call"
    colour = "yellow"
    reader = UpstreamReader
    meaning = UpstreamCall
    is_outside = True
    profile_words = ProfileWords(
        step=step_noun,
        for_repeats="Ask for them in one call, or cache the answers.",
        for_slow_step="Cache its answer, make independent calls at once, or move it out of the request.",
        for_leak="Make one client when the service starts, share it, and close each response.",
    )
    if_absent = (
        "there is no upstream to count; add upstream=Upstream() to the Scenario, or read one that has a name as "
        'state.upstreams["name"]'
    )
    faults = (UpstreamFault,)
    faults_need = "needs upstream=Upstream(), or a name from upstreams= as its upstream=."
    race_remedies = (
        "Claim the work in one atomic write before calling out, and send an idempotency key with the call.",
    )

    def __init__(self, settings: Upstream, directory: Path) -> None:
        self._settings, self._directory = settings, directory

    @classmethod
    def of(cls, scenario: Scenario) -> Self | None:
        return cls(scenario.upstream, scenario.directory) if scenario.upstream else None

    @classmethod
    def all_of(cls, scenario: Scenario) -> list[Store]:
        named = [_called(name)(settings, scenario.directory) for name, settings in scenario.upstreams.items()]
        return [*super().all_of(scenario), *named]

    @classmethod
    def called(cls, name: str) -> type[Store]:
        return _called(name)

    @classmethod
    def is_struck_by(cls, fault: object) -> bool:
        return isinstance(fault, UpstreamFault) and fault.upstream in (None, cls.placeholder())

    def open(self, site: StoreSite) -> contextlib.AbstractAsyncContextManager[FakeUpstream]:
        return serve(FakeUpstream(self.name, self._settings, site.workspace.now, self._directory))


@functools.cache
def _called(own_name: str) -> type[UpstreamStore]:
    class NamedUpstreamStore(UpstreamStore):
        name = f"{UpstreamStore.name}:{own_name}"
        in_a_sentence = f"the {own_name} upstream"
        step_noun = f"{own_name} call"
        profile_words = UpstreamStore.profile_words._replace(step=step_noun)

    return NamedUpstreamStore
