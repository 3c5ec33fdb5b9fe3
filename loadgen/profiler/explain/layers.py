"""Adds up CPU time by the layer that a request is passing through, where no one function has much of it.

A layer is a library's file that passes requests on towards their handler, or one of the user's functions together with
all that it calls. A layer does not answer for what runs after it has passed the request on.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise

from loadgen.installed import installed_as, package_of
from loadgen.probe.code import Code, Frame, Stack, above_loop
from loadgen.probe.locate import is_dispatch
from loadgen.profiler.explain.blocking import blocking_calls
from loadgen.profiler.explain.spots import LEAST_OCCUPANCY, K, Spot, Stall, is_loops_own, spots
from loadgen.profiler.explain.threads import hot_functions
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.spy import Samples
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, Usage

# Every server and framework has a few layers of its own, each of which costs a little.
_LEAST_PART = 0.25
_MOST_NAMED = 3


def busy_code(evidence: ProfileEvidence, usage: list[Usage], code: Code, totals: Totals) -> list[Stall]:
    """Finds the calls, functions and layers that keep a process's event loop or GIL from all other requests."""
    found: list[Stall] = []
    for name, own in evidence.by_process().items():
        layers = _Layers(own, code)
        cores = sum(each.cpu_cores for each in usage if each.name == "service" and each.process in (name, None))
        middleware, samples = layers.costly_middleware(totals)
        stalls = [*blocking_calls(samples, code, totals), *hot_functions(samples, code, totals, cores)]
        found += [*middleware, *stalls, *layers.costly_entries(samples, stalls, totals)]
    return found


class _Layers:
    def __init__(self, evidence: ProfileEvidence, code: Code) -> None:
        self._samples, self._code = evidence.samples, code
        self._stacks = [stack for stacks in evidence.stacks().values() for stack in stacks]
        passing = {frame for stack in self._stacks for frame in _outside_dispatch(above_loop(stack))}
        self._files = {frame.file for frame in passing if not code.is_users(frame) and not frame.is_carrier}
        self._functions = {(frame.file, frame.definition) for frame in passing if code.is_users(frame)}
        # py-spy reads some stacks only in part, so the server is known from all of them together.
        self._loop_owners = {
            package_of(each.file) for stack in self._stacks for each in stack[len(above_loop(stack)) :]
        }
        self._servers = self._loop_owners | set(map(_outermost_package, filter(_outside_dispatch, self._stacks)))
        self._inside = cache(self._innermost_layer)

    def costly_middleware(self, totals: Totals) -> tuple[list[Stall], Samples]:
        """Finds the libraries' layers that cost much. It also gives the other samples, each cut to its own layer."""
        costly = self._costly(self._samples, self._library, totals)
        rest = self._samples.changed(lambda stack: () if self._library(stack) in costly else self._cut(stack))
        return [self._middleware(file, spot, totals) for file, spot in costly.items()], rest

    def costly_entries(self, samples: Samples, named: Iterable[Stall], totals: Totals) -> list[Stall]:
        """Finds the user's handlers and middleware whose calls add up, apart from the functions already `named`."""
        known = {(stall.frame.file, stall.frame.definition) for stall in named}

        def entry(stack: Stack) -> Frame | None:
            own = [each for each in self._inside(stack) if self._code.is_users(each) and each.function != "<module>"]
            is_new = own and (own[0].file, own[0].definition) not in known
            return own[-1].at_definition if is_new and not is_loops_own(stack) else None

        found = []
        for frame, spot in self._costly(samples, entry, totals).items():
            message = (
                f"The function {frame.qualified} ({frame.place}) and what it calls hold the GIL for "
                f"{min(1, spot.occupancy(totals)):.0%} of the time, spread over many functions."
            )
            found.append(_stall(spot, [frame], message, "defined at", totals))
        return found

    def _costly(self, samples: Samples, layer: Callable[[Stack], K | None], totals: Totals) -> dict[K, Spot]:
        least = _LEAST_PART * sum(thread.samples.total() for thread in self._samples.gil)
        return {
            key: spot
            for key, spot in spots(samples.gil, layer).items()
            if spot.stacks.total() >= least and spot.share(totals) >= LEAST_OCCUPANCY
        }

    def _innermost_layer(self, stack: Stack) -> Stack:
        """Gives the frames up to the first that passes requests on."""
        frames = above_loop(stack)
        ends = (n for n, frame in enumerate(frames, 1) if is_dispatch(frame) or self._passes_on(frame))
        return frames[: next(ends, None)]

    def _passes_on(self, frame: Frame) -> bool:
        return frame.file in self._files or self._owns_loop(frame) or (frame.file, frame.definition) in self._functions

    def _owns_loop(self, frame: Frame) -> bool:
        return bool(package := package_of(frame.file)) and package in self._loop_owners

    def _cut(self, stack: Stack) -> Stack:
        """Leaves out the user's frames that only passed the request on.

        The server that runs a loop never waits on it, so its own lines count as the loop's. They are seen often, as a
        send that is written in C has no frame, and the peer that it wakes takes the core.
        """
        inside, serving = len(self._inside(stack)), len(above_loop(stack))
        if stack and self._owns_loop(stack[0]):
            return stack[serving:]
        between = (frame for frame in stack[inside:serving] if not self._code.is_users(frame))
        return (*stack[:inside], *between, *stack[serving:])

    def _library(self, stack: Stack) -> str | None:
        """Gives the file of the library's layer that a sample is in, unless that is the framework or the server."""
        inside = self._inside(stack)
        if not inside or inside[-1].file not in self._files or any(map(self._code.is_users, inside)):
            return None
        return None if package_of(inside[-1].file) in self._servers else inside[-1].file

    def _middleware(self, file: str, spot: Spot, totals: Totals) -> Stall:
        """Blames the user's functions that the layer runs as its body. The next layer, which it also calls, is none."""
        called, calling = Counter[Frame](), set()
        for stack in self._stacks:
            for inner, outer in pairwise(stack):
                if outer.file == file and self._code.is_users(inner) and not self._passes_on(inner):
                    called[inner.at_definition] += 1
                elif inner.file == file and self._code.is_users(outer):
                    calling.add(outer.at_definition)
        bodies = [frame for frame, _ in called.most_common() if frame in calling][:_MOST_NAMED]
        layer = spot.commonest(lambda stack: self._inside(stack)[-1]).at_definition
        own = " and ".join(f"{frame.function} ({frame.place})" for frame in bodies)
        message = (
            f"The middleware {own or layer.qualified.partition('.')[0]} holds the GIL for "
            f"{min(1, spot.occupancy(totals)):.0%} of the time, spread over many functions: that is what "
            f"{installed_as(file)} costs{' to run it' if bodies else ''}, without the handlers that it leads to. "
            "Remove it, or write it as plain ASGI or WSGI middleware."
        )
        return _stall(spot, [*bodies, layer], message, "layer at", totals)


def _outermost_package(stack: Stack) -> str:
    """Gives the first package on a stack that reaches down to the start of its program or thread."""
    is_whole = bool(stack) and (stack[-1].is_standard or stack[-1].function == "<module>")
    return next(filter(None, (package_of(frame.file) for frame in reversed(stack))), "") if is_whole else ""


def _outside_dispatch(stack: Stack) -> list[Frame]:
    first = next((n for n, frame in enumerate(stack) if is_dispatch(frame)), len(stack))
    return [frame for frame in stack[first:] if not (is_dispatch(frame) or frame.is_standard)]


def _stall(spot: Spot, frames: list[Frame], message: str, role: str, totals: Totals) -> Stall:
    sites = [frame.site(role) for frame in frames]
    finding = Finding(kind="cpu", file=frames[0].file, line=frames[0].line, message=message, sites=sites)
    return spot.stall(finding, frames[0], totals)
