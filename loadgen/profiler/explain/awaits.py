"""Finds an `await` at which the probe saw requests spend their time, where no other source says more."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import partial

from loadgen.installed import installed_as
from loadgen.probe.code import Code, Frame, Stack
from loadgen.probe.locate import sender
from loadgen.profiler.explain.account import Cause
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


def slow_awaits(
    awaits: Mapping[int, Mapping[Stack, float]], code: Code, totals: Totals, known: Container[object] = ()
) -> dict[Cause, float]:
    """Gives the seconds at each await. The `known` lines send steps whose time the tap has measured."""
    seconds: dict[Frame, dict[Frame | None, float]] = defaultdict(lambda: defaultdict(float))
    pids: dict[Frame, frozenset[int]] = defaultdict(frozenset)
    for pid, own in awaits.items():
        for stack, waited in own.items():
            user, library, *_ = sender(stack, code)
            if user and user[:2] not in known and _is_requests_own(stack, user):
                seconds[user][library] += waited
                pids[user] |= {pid}
    return {
        Cause(partial(_finding, at, heaviest(inside), totals), least=_LEAST_SHARE, pids=pids[at]): sum(inside.values())
        for at, inside in seconds.items()
    }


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


def _finding(frame: Frame, library: Frame | None, totals: Totals, share: float) -> Finding:
    message = (
        f"Requests spend {share:.0%} of their time awaiting {frame.quote()}: "
        f"{1000 * share * totals.latency_s / totals.requests:,.1f} ms a request. Other requests are served meanwhile. "
        "If the wait is not meant, cache the answer, run such waits side by side, or move it out of the request."
    )
    sites = [frame.site("awaits at"), *([library.site("inside")] if library else [])]
    return Finding(kind="await", file=frame.file, line=frame.line, message=message, share=share, sites=sites)
