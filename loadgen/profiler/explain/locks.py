"""Charges each lock, semaphore and pool that the probe saw with the waiting that it causes."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from loadgen.probe.code import Code, Frame, Stack, caller, lock_line
from loadgen.probe.mailbox import Charge, Waits
from loadgen.profiler.explain.gil import GilQueue
from loadgen.profiler.explain.ranking import LEADING_SHARE
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals, heaviest
from loadgen.results.findings import Finding
from loadgen.wording import rate

_STREAMS = [("starlette/responses.py", "stream_response"), ("starlette/responses.py", "listen_for_disconnect")]
_LEAST_POOL_USE = 0.5


@dataclass
class LockWaiting:
    """Locks or pools created at one line, over all processes. `seconds` is the waiting that is theirs to answer for."""

    parts: list[Waits]
    seconds: float

    @property
    def is_pool(self) -> bool:
        return self.parts[0].kind != "lock"

    @property
    def hold_seconds(self) -> float:
        return sum(part.hold_seconds for part in self.parts)

    @property
    def charges(self) -> list[Charge]:
        return [charge for part in self.parts for charge in part.charges]


def causes(waits: list[Waits]) -> list[LockWaiting]:
    """A holder that is itself waiting passes the blame on: a thread pool is full because its threads wait at a lock."""
    by_id = {(part.pid, part.id): part for part in waits if not _is_one_requests_own(part)}
    owed: dict[tuple[int, int], float] = defaultdict(float)

    def pass_on(key: tuple[int, int], seconds: float, seen: frozenset[tuple[int, int]]) -> None:
        onward: dict[tuple[int, int], float] = defaultdict(float)
        charged = sum(charge.seconds for charge in by_id[key].charges)
        for charge in by_id[key].charges:
            if (behind := (key[0], charge.behind)) in by_id and behind not in seen and charged:
                onward[behind] += seconds * charge.seconds / charged
        owed[key] += seconds - sum(onward.values())
        for behind, passed in onward.items():
            pass_on(behind, passed, seen | {behind})

    for key, part in by_id.items():
        pass_on(key, part.wait_seconds, frozenset([key]))
    grouped: dict[object, LockWaiting] = {}
    for key, part in by_id.items():
        cause = grouped.setdefault((part.name, caller(part.created) or lock_line(part.waited_at)), LockWaiting([], 0.0))
        cause.parts.append(part)
        cause.seconds += owed[key]
    return list(grouped.values())


def _is_one_requests_own(part: Waits) -> bool:
    """Django under ASGI gives each request a thread. Only its clean-up queues there, once the caller has hung up."""
    made = caller(part.created)
    return part.kind == "threads" and bool(made and made.within("asgiref/sync.py", "__call__"))


def guards_connections(cause: LockWaiting, code: Code, sending: Container[tuple[str, int]]) -> bool:
    """Whether these are a client's locks, one for each of its connections, on the way from a `sending` line to a store.

    Calls queue there as they do for a pool. One lock for all of them is a fault of its own.
    """
    first = cause.parts[0]
    own, user = lock_line(first.waited_at), code.users(first.waited_at)
    several = any(part.instances > 1 for part in cause.parts)
    return bool(several and own and user and not cause.is_pool and not code.is_users(own) and user[:2] in sending)


def pass_to_gil(cause: LockWaiting, queue: GilQueue, code: Code, totals: Totals) -> None:
    """Takes from a library's own lock the waiting that arises only because its holder has to queue for the GIL."""
    taken, _, doing = _holder(cause, code)
    if cause.hold_seconds and not cause.is_pool and not any(frame and code.is_users(frame) for frame in (taken, doing)):
        cause.seconds *= max(0.0, 1 - queue.explains(totals.requests) / cause.hold_seconds)


def finding(cause: LockWaiting, code: Code, totals: Totals) -> Finding | None:
    share, ceiling = totals.share(cause.seconds), _ceiling(cause, totals)
    # Any pool has a short queue when requests happen to come together. One that mostly has room limits nothing.
    has_room = cause.is_pool and ceiling and totals.per_second < _LEAST_POOL_USE * ceiling
    if share < (LEADING_SHARE if has_room else LEAST_SHARE):
        return None
    first = cause.parts[0]
    taken, called_from, doing = _holder(cause, code)
    created = next(filter(code.is_users, first.created), None) if cause.is_pool else None
    created = created or (caller if cause.is_pool else lock_line)(first.created)
    sentences = [_headline(cause, share, taken, totals)]
    if called_from:
        sentences.append(f"It is reached from {called_from.quote()}.")
    if created:
        sentences.append(f"It was created at {created.place}.")
    if cause.is_pool and _mostly_streaming(cause):
        doing = None
        sentences.append("Its holders keep it while they stream a response. Give it back before the stream starts.")
    elif doing:
        verb = "awaits" if "await " in doing.source else "runs"
        sentences.append(
            f"Meanwhile {'a' if cause.is_pool or first.capacity > 1 else 'the'} holder {verb} {doing.quote()}."
        )
    if ceiling:
        sentences.append(_what_it_caps(cause, ceiling, totals))
    roles = {"taken at": taken, "reached from": called_from, "created at": created, "holder is at": doing}
    # A waiter stands on the very line of a library's lock, which its holder may have left for a wrapper's caller.
    if (own := lock_line(first.waited_at)) and not (cause.is_pool or code.is_users(own) or own == taken):
        roles["waited for at"] = own
    blamed = taken or doing or created
    return Finding(
        kind="pool" if cause.is_pool else "lock",
        file=blamed.file if blamed else None,
        line=blamed.line if blamed else None,
        message=" ".join(sentences),
        share=share,
        ceiling_per_second=ceiling,
        sites=[frame.site(role) for role, frame in roles.items() if frame],
    )


def _holder(cause: LockWaiting, code: Code) -> tuple[Frame | None, Frame | None, Frame | None]:
    """Gives where the costliest holder took the lock, the user's line that led there, and what it did meanwhile."""
    locate = code.to_change if cause.is_pool else lock_line
    by_site: dict[Frame | None, list[Charge]] = defaultdict(list)
    for charge in cause.charges:
        by_site[locate(charge.taken_at)].append(charge)
    taken = heaviest({site: sum(charge.seconds for charge in charges) for site, charges in by_site.items()})
    charges = by_site[taken]
    stack = max(charges, key=lambda charge: charge.seconds).taken_at if taken else cause.parts[0].waited_at
    if cause.parts[0].kind != "threads":
        taken = taken or locate(stack)
    activities: dict[Frame | None, float] = defaultdict(float)
    for charge in charges:
        if (frame := _activity(charge.doing, taken, code)) and frame != taken:
            activities[frame] += charge.seconds
    outside = taken and not code.is_users(taken)
    return taken, code.users(stack) if outside else None, heaviest(activities)


def _activity(doing: Stack, taken: Frame | None, code: Code) -> Frame | None:
    """The line under the lock, in the function that took it, says more than the depths of what that line calls.

    Under a library's lock, though, the user's own code that it calls back is what can be changed.
    """
    for depth, frame in enumerate(doing):
        if taken and (frame.file, frame.function) == (taken.file, taken.function):
            return frame if code.is_users(frame) else code.users(doing[:depth]) or frame
    return code.to_change(doing)


def _mostly_streaming(cause: LockWaiting) -> bool:
    streaming = [
        charge for charge in cause.charges if any(frame.within(*at) for frame in charge.doing for at in _STREAMS)
    ]
    return sum(charge.seconds for charge in streaming) > sum(charge.seconds for charge in cause.charges) / 2


def _headline(cause: LockWaiting, share: float, taken: Frame | None, totals: Totals) -> str:
    first = cause.parts[0]
    capacity = max(part.capacity for part in cause.parts)
    instances = max(part.instances for part in cause.parts)
    state = "exhausted " if cause.is_pool else ""
    subject = f"one of several {first.name} objects" if instances > 1 else f"the {state}{first.name}"
    if cause.is_pool or capacity > 1:
        subject += f" of {capacity}"
    where = f" at {taken.quote()}" if taken else ""
    direct = totals.share(sum(part.wait_seconds for part in cause.parts))
    queued = f": {direct:.0%} there, and the rest queued behind those who wait there" if share - direct > 0.1 else ""
    return f"Requests spend {share:.0%} of their time waiting for {subject}{where}{queued}."


def _ceiling(cause: LockWaiting, totals: Totals) -> float | None:
    """Gives the rate that the hold time allows. With a lock for each key it is None, as it depends on their spread.

    Holds go on after the last answer, behind time-outs and in background work. No ceiling is below what was carried.
    """
    if not cause.hold_seconds or not totals.requests or any(part.instances > 1 for part in cause.parts):
        return None
    return max(totals.per_second, totals.requests * sum(part.capacity for part in cause.parts) / cause.hold_seconds)


def _what_it_caps(cause: LockWaiting, ceiling: float, totals: Totals) -> str:
    measured = rate(totals.per_second)
    if ceiling == totals.per_second:
        return (
            f"It was never free, which caps throughput near the {measured} requests a second that were measured while "
            "profiling."
        )
    return (
        f"It is held for {1000 * cause.hold_seconds / totals.requests:,.1f} ms a request, which caps throughput "
        f"near {rate(ceiling)} requests a second; {measured} were measured while profiling."
    )
