"""Reads a round's calls from the fake upstreams, for the checks that judge them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from loadgen.checks.reading import Unreadable

if TYPE_CHECKING:
    from loadgen.stage.state import State
    from loadgen.stores.upstream.call import Call


def upstream_calls(state: State, name: str | None) -> list[Call]:
    """Gives the calls to the fake of that name, or else to all. Of several, each path begins as in "{rates}/eur"."""
    fakes = state.fakes()
    # A fake that had no call would leave the check untested, though another has its evidence.
    names = [name] if name else [each for each, fake in fakes.items() if fake.log] or list(fakes)
    calls: list[Call] = []
    for fake in [state.upstreams[each] for each in names] or [state.upstream]:
        if len(fake.log) < fake.calls():
            raise Unreadable(f"the {fake.title} logs only {len(fake.log):,} calls a round; shorten the round")
        if name or len(fakes) == 1:
            return fake.log
        calls += (msgspec.structs.replace(call, path=f"{{{fake.name}}}{call.path}") for call in fake.log)
    return calls
