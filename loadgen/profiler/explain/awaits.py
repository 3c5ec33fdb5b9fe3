"""Finds an `await` at which the probe saw requests spend their time, where no other source says more."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from loadgen.installed import installed_as
from loadgen.probe.code import Code, Frame, Stack
from loadgen.probe.locate import sender
from loadgen.profiler.explain.totals import Totals, heaviest
from loadgen.results.findings import Finding

_LEAST_SHARE = 0.3
_SERVING = re.compile(
    r"((starlette|fastapi)/routing|django/core/handlers/|uvicorn/protocols/http/|hypercorn/|aiohttp/web_"
    r"|quart/app|litestar/routes/|sanic/app|falcon/asgi/|tornado/web)"
)
# These wait for a database or a thread, which other findings explain, or for the rest of the same request.
_EXPLAINED = re.compile(r"(asyncpg|psycopg\w*|sqlalchemy|aiopg|asgiref|anyio/to_thread|starlette/middleware/)")
_AFTER_ANSWER = re.compile(r"(starlette/background|starlette/websockets|uvicorn/lifespan/)")


def slow_awaits(awaits: Mapping[Stack, float], code: Code, totals: Totals, stalled: float = 0.0) -> list[Finding]:
    """`stalled` is the part of the time for which the loop was stopped. That time is not charged to any await."""
    lines: dict[Frame, Counter[Frame | None]] = defaultdict(Counter)
    seconds: dict[Frame, float] = defaultdict(float)
    for stack, waited in awaits.items():
        user, library, *_ = sender(stack, code)
        if user and _is_requests_own(stack, user):
            seconds[user] += waited * (1 - stalled)
            lines[user][library] += round(waited * 1000)
    return [
        _finding(frame, heaviest(lines[frame]), waited, totals)
        for frame, waited in seconds.items()
        if totals.share(waited) >= _LEAST_SHARE
    ]


def _is_requests_own(stack: Stack, user: Frame) -> bool:
    inner, outer = stack[: stack.index(user)], stack[stack.index(user) :]
    return (
        any(_SERVING.match(installed_as(frame.file)) for frame in outer)
        and not any(
            _EXPLAINED.match(installed_as(frame.file)) or frame.within("asyncio/threads.py", "to_thread")
            for frame in inner
        )
        and not any(_AFTER_ANSWER.match(installed_as(frame.file)) for frame in stack)
        and "run_in_executor(" not in user.source
    )


def _finding(frame: Frame, library: Frame | None, seconds: float, totals: Totals) -> Finding:
    share = totals.share(seconds)
    message = (
        f"Requests spend {share:.0%} of their time awaiting {frame.quote()}: "
        f"{1000 * share * totals.latency_s / totals.requests:,.1f} ms a request. Other requests are served meanwhile. "
        "If the wait is not meant, cache the answer, run such waits side by side, or move it out of the request."
    )
    sites = [frame.site("awaits at"), *([library.site("inside")] if library else [])]
    return Finding(kind="await", file=frame.file, line=frame.line, message=message, share=share, sites=sites)
