"""The upstream's state is its count of calls to each path. Every mark stands for no calls at all."""

from typing import TYPE_CHECKING

from loadgen.stores.snapshots import Change, Snapshots
from loadgen.stores.upstream.call import PathCatalogue

if TYPE_CHECKING:
    from loadgen.stores.upstream.store import FakeUpstream


class UpstreamSnapshots(Snapshots[None]):
    def __init__(self, upstream: "FakeUpstream") -> None:
        self._upstream, self.catalogue = upstream, PathCatalogue()

    async def mark(self) -> None:
        return None

    async def changes(self, since: None) -> list[Change]:
        counts = self._upstream.counts.items()
        return [Change("upstream", "", (path,), None, {"calls": count}, "call") for path, count in counts]

    async def restore(self, mark: None) -> None:
        self._upstream.begin_round()

    def without(self, mark: None, first: None, last: None) -> None:
        return None
