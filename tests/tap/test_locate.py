import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.probe.locate import Senders, sender
from loadgen.probe.mailbox import Probe

SERVICE = Path(__file__).parents[1] / "profiler/services/senders.py"
CODE = Code([SERVICE.parent])
BLOCKING = {"psycopg", "pipeline", "psycopg2", "psycopg2_dict", "psycopg2_named", "redis", "urllib"}
ON_A_LOOP = {"asyncpg", "gather", "prepared", "redis_asyncio", "httpx", "aiohttp", "psycopg_async", "sqlalchemy"}
HOPS = {"sync_to_async", "threadpool", "to_thread"}


@pytest.mark.parametrize(
    ("mode", "styles"), [("asyncio", BLOCKING | ON_A_LOOP | HOPS), ("gevent", BLOCKING | {"spawn"})]
)
def test_each_step_is_put_on_the_line_that_sent_it(rig, tmp_path, mode, styles):
    probe = Probe(tmp_path, active=True)
    senders, while_held = Senders(probe), {}
    command = [sys.executable, SERVICE, mode, *(rig.tapped[name] for name in ("postgres", "redis", "upstream"))]

    async def hold(step):
        while_held[step.id] = senders.locate(step, CODE)

    async def run():
        async with rig.tap.recording(hold) as steps:
            options = {"env": probe.environment(os.environ), "capture_output": True, "text": True}
            return await asyncio.to_thread(subprocess.run, command, **options), steps

    done, steps = rig.run(run())
    assert (done.returncode, done.stderr) == (0, "")
    seen = Counter()
    for step in steps:
        found = senders.locate(step, CODE)
        assert found, step
        if mark := re.search(r"(\w+)_at_(\d+)", f"{step.text} {step.parameters}"):
            seen[mark[1]] += 1
            assert found == while_held[step.id]
            assert (found.frame.file, found.frame.line) == (str(SERVICE), int(mark[2])), (step, found.stack)
    assert set(seen) == styles
    classes = {each.source for step in steps for each in senders.locate(step, CODE).classes}
    assert classes == ({"class Declared(View):"} if mode == "asyncio" else set())
    assert all(seen[style] >= 2 for style in styles - {"spawn"})


def test_a_client_without_the_probe_has_no_line(rig, tmp_path):
    import redis

    senders = Senders(Probe(tmp_path, active=False))
    _, steps = rig.record(lambda urls: redis.Redis.from_url(urls["redis"]).get("key"))
    assert steps and not any(senders.locate(step, CODE) for step in steps)


def frames(*files):
    return tuple(Frame(f"/app/{file[1:]}" if file[0] == "." else f"/v/site-packages/{file}", 1, "f") for file in files)


def test_the_librarys_line_is_above_the_cache_client_and_middleware_is_not_the_sender():
    below = ("redis/client.py", "django/core/cache/backends/redis.py", "rest_framework/throttling.py")
    stack = frames(*below, "rest_framework/views.py", "django/core/handlers/base.py", ".middleware.py")
    found = sender(stack, Code([Path("/app")]))
    assert (found.user, found.library, found.frame) == (None, stack[2], stack[2])

    stack = frames("psycopg/cursor.py", "django/db/models/query.py", ".views.py", "django/core/handlers/base.py")
    found = sender(stack, Code([Path("/app")]))
    assert (found.user, found.library, found.frame) == (stack[2], stack[1], stack[2])
