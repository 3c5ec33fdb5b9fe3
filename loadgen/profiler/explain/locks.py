"""Enters in the account each lock, semaphore and pool that the probe saw, and tells what its holders wait for."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from loadgen.probe.code import Code, Frame, Stack, caller, lock_line
from loadgen.probe.mailbox import Charge, Waits
from loadgen.profiler.explain.account import Cause
from loadgen.profiler.explain.gil import gil_queue
from loadgen.profiler.explain.ranking import LEADING_SHARE
from loadgen.profiler.explain.spots import Stall
from loadgen.profiler.explain.threads import blocked_threads
from loadgen.profiler.explain.totals import Totals, heaviest
from loadgen.profiler.spy import Samples
from loadgen.results.findings import Finding
from loadgen.wording import rate

_STREAMS = [("starlette/responses.py", "stream_response"), ("starlette/responses.py", "listen_for_disconnect")]
_LEAST_POOL_USE = 0.5


class LockWaiting:
    """The locks or pools that were created at one line, over all processes."""

    def __init__(self, parts: list[Waits], samples: Samples, code: Code, totals: Totals) -> None:
        self.parts, self.kind = parts, parts[0].kind
        seconds, pids = sum(part.wait_seconds for part in parts), frozenset(part.pid for part in parts)
        self.cause = Cause(partial(_finding, self, samples, code, totals), seconds, pids=pids)

    @property
    def is_pool(self) -> bool:
        return self.kind != "lock"

    @property
    def hold_seconds(self) -> float:
        return sum(part.hold_seconds for part in self.parts)

    @property
    def charges(self) -> list[Charge]:
        return [charge for part in self.parts for charge in part.charges]

    def part_at(self, line: tuple[str, int] | None, code: Code) -> float:
        """Gives the part of the waiting that is for a step which is sent from this line."""
        if self.is_pool:
            there = [charge for charge in self.charges if any(frame[:2] == line for frame in charge.doing)]
            return _seconds(there) / _seconds(self.charges) if _seconds(there) else 0.0
        # A client has a lock for each of its connections, and holds it only within the call that waits for it. One
        # lock for all of them is a fault of its own.
        own, user = lock_line(self.parts[0].waited_at), code.users(self.parts[0].waited_at)
        several = any(part.instances > 1 for part in self.parts)
        return 1.0 if several and own and user and not code.is_users(own) and user[:2] == line else 0.0

    def behind(self, stalls: Sequence[Stall]) -> dict[Cause, float]:
        """Gives the parts of the waiting in which the holders could not run, as other code had the loop or the GIL."""
        is_held_up = self.is_pool or self.parts[0].name.startswith(("asyncio", "anyio"))
        return self._near(stalls) if is_held_up else {}

    def behind_gil(self, stalls: Sequence[Stall], samples: Samples, code: Code, totals: Totals) -> dict[Cause, float]:
        """A thread that holds a lock may well be asleep. In a library's own lock, it may only wait for the GIL."""
        near = self._near(stalls)
        taken, _, doing = _holder(self, code)
        if not near or not self.hold_seconds or any(frame and code.is_users(frame) for frame in (taken, doing)):
            return {}
        part = gil_queue(samples, totals).explains(totals.requests) / self.hold_seconds
        return {cause: part * occupancy / sum(near.values()) for cause, occupancy in near.items()}

    def _near(self, stalls: Sequence[Stall]) -> dict[Cause, float]:
        return {stall.cause: stall.occupancy for stall in stalls if stall.cause.pids & self.cause.pids}


def waiting(waits: list[Waits], samples: Samples, code: Code, totals: Totals) -> list[LockWaiting]:
    """A holder that is itself waiting passes the blame on: a thread pool is full because its threads wait at a lock."""
    by_line: dict[object, list[Waits]] = defaultdict(list)
    for part in waits:
        if not _is_one_requests_own(part):
            by_line[part.name, caller(part.created) or lock_line(part.waited_at)].append(part)
    found = [LockWaiting(parts, samples, code, totals) for parts in by_line.values()]
    by_id = {(part.pid, part.id): each.cause for each in found for part in each.parts}
    for each in found:
        onward, charged_s = defaultdict[Cause, float](float), _seconds(each.charges)
        for part in each.parts:
            for charge in part.charges:
                if charge.seconds and (behind := by_id.get((part.pid, charge.behind))):
                    onward[behind] += charge.seconds / charged_s
        each.cause.waits_for(onward)
    return found


def _seconds(charges: Sequence[Charge]) -> float:
    return sum(charge.seconds for charge in charges)


def _is_one_requests_own(part: Waits) -> bool:
    """Django under ASGI gives each request a thread. Only its clean-up queues there, once the caller has hung up."""
    made = caller(part.created)
    return part.kind == "threads" and bool(made and made.within("asgiref/sync.py", "__call__"))


def _finding(lock: LockWaiting, samples: Samples, code: Code, totals: Totals, share: float) -> Finding | None:
    ceiling = _ceiling(lock, totals)
    # Any pool has a short queue when requests happen to come together. One that mostly has room limits nothing.
    has_room = lock.is_pool and ceiling and totals.per_second < _LEAST_POOL_USE * ceiling
    if has_room and share < LEADING_SHARE:
        return None
    first = lock.parts[0]
    taken, called_from, doing = _holder(lock, code)
    created = next(filter(code.is_users, first.created), None) if lock.is_pool else None
    created = created or (caller if lock.is_pool else lock_line)(first.created)
    sentences = [_headline(lock, share, taken, totals)]
    if called_from:
        sentences.append(f"It is reached from {called_from.quote()}.")
    if created:
        sentences.append(f"It was created at {created.place}.")
    if lock.is_pool and _mostly_streaming(lock):
        doing = None
        sentences.append("Its holders keep it while they stream a response. Give it back before the stream starts.")
    elif doing:
        verb = "awaits" if "await " in doing.source else "runs"
        sentences.append(
            f"Meanwhile {'a' if lock.is_pool or first.capacity > 1 else 'the'} holder {verb} {doing.quote()}."
        )
    if ceiling:
        sentences.append(_what_it_caps(lock, ceiling, totals))
    roles = {"taken at": taken, "reached from": called_from, "created at": created, "holder is at": doing}
    # A waiter stands on the very line of a library's lock, which its holder may have left for a wrapper's caller.
    if (own := lock_line(first.waited_at)) and not (lock.is_pool or code.is_users(own) or own == taken):
        roles["waited for at"] = own
    blamed = taken or doing or created
    for line, count in blocked_threads(samples, totals).items():
        if blamed and line[:2] == blamed[:2] and count >= 0.5 and not lock.is_pool:
            sentences.append(f"py-spy saw {count:.1f} threads blocked on that line on average.")
    return Finding(
        kind="pool" if lock.is_pool else "lock",
        file=blamed.file if blamed else None,
        line=blamed.line if blamed else None,
        message=" ".join(sentences),
        share=share,
        ceiling_per_second=ceiling,
        sites=[frame.site(role) for role, frame in roles.items() if frame],
    )


def _holder(lock: LockWaiting, code: Code) -> tuple[Frame | None, Frame | None, Frame | None]:
    """Gives where the costliest holder took the lock, the user's line that led there, and what it did meanwhile."""
    locate = code.to_change if lock.is_pool else lock_line
    by_site: dict[Frame | None, list[Charge]] = defaultdict(list)
    for charge in lock.charges:
        by_site[locate(charge.taken_at)].append(charge)
    taken = heaviest({site: _seconds(charges) for site, charges in by_site.items()})
    charges = by_site[taken]
    stack = max(charges, key=lambda charge: charge.seconds).taken_at if taken else lock.parts[0].waited_at
    if lock.kind != "threads":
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


def _mostly_streaming(lock: LockWaiting) -> bool:
    streaming = [
        charge for charge in lock.charges if any(frame.within(*at) for frame in charge.doing for at in _STREAMS)
    ]
    return _seconds(streaming) > _seconds(lock.charges) / 2


def _headline(lock: LockWaiting, share: float, taken: Frame | None, totals: Totals) -> str:
    first = lock.parts[0]
    capacity = max(part.capacity for part in lock.parts)
    instances = max(part.instances for part in lock.parts)
    state = "exhausted " if lock.is_pool else ""
    subject = f"one of several {first.name} objects" if instances > 1 else f"the {state}{first.name}"
    if lock.is_pool or capacity > 1:
        subject += f" of {capacity}"
    where = f" at {taken.quote()}" if taken else ""
    direct = totals.share(lock.cause.seconds)
    queued = f": {direct:.0%} there, and the rest queued behind those who wait there" if share - direct > 0.1 else ""
    return f"{totals.who} spend {share:.0%} of their time waiting for {subject}{where}{queued}."


def _ceiling(lock: LockWaiting, totals: Totals) -> float | None:
    """Gives the rate that the hold time allows. With a lock for each key it is None, as it depends on their spread.

    Holds go on after the last answer, behind time-outs and in background work. No ceiling is below what was carried.
    """
    if not lock.hold_seconds or not totals.requests or any(part.instances > 1 for part in lock.parts):
        return None
    return max(totals.per_second, totals.requests * sum(part.capacity for part in lock.parts) / lock.hold_seconds)


def _what_it_caps(lock: LockWaiting, ceiling: float, totals: Totals) -> str:
    measured = rate(totals.per_second)
    if ceiling == totals.per_second:
        return (
            f"It was never free, which caps throughput near the {measured} requests a second that were measured while "
            "profiling."
        )
    return (
        f"It is held for {1000 * lock.hold_seconds / totals.requests:,.1f} ms a request, which caps throughput "
        f"near {rate(ceiling)} requests a second; {measured} were measured while profiling."
    )
