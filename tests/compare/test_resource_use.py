import asyncio
import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil

from loadgen.commands.compare.launch import pin_to_one_core
from loadgen.commands.compare.resource_use import PilotMeter, idle_cpu

SLEEPS = "import threading, time; threading.Thread(target=time.sleep, args=[60]).start(); print(flush=True)\n"
SPINS = f"{SLEEPS}while True: pass"


@contextlib.contextmanager
def session(code):
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            service = SimpleNamespace(tree=lambda: [psutil.Process(process.pid)])
            stage = SimpleNamespace(processes=[service], stores={}, pids=lambda: [process.pid])
            yield SimpleNamespace(stage=stage, options=SimpleNamespace(seed=1), pid=process.pid)
        finally:
            process.kill()


def test_a_thread_that_computes_is_told_from_one_that_sleeps_and_both_are_pinned():
    async def metered(own):
        meter = PilotMeter(seconds=0.5)
        async with meter.during(own, measured=False):
            await asyncio.sleep(0.6)
            while not meter.service:  # A stall delays the meter's readings.
                await asyncio.sleep(0.05)
        return meter.service[own.pid].demand, await idle_cpu(own)

    async def both():
        return await asyncio.gather(metered(spins), metered(sleeps))

    with session(SPINS) as spins, session(SLEEPS) as sleeps:
        (busy, busy_cpu), (calm, calm_cpu) = asyncio.run(both())
        assert busy > 0.5 and busy_cpu > 0 and calm < 0.3 and calm_cpu < 0.1
        pin_to_one_core([spins, sleeps])
        threads = [thread.id for own in (spins, sleeps) for thread in psutil.Process(own.pid).threads()]
        assert len(threads) == 4 and len({core for each in threads for core in os.sched_getaffinity(each)}) == 1
