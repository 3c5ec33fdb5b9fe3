"""Raises in many ways. The exceptions from functions named lost_* are unhandled, and the others are not."""

import asyncio
import concurrent.futures
import contextlib
import logging
import multiprocessing
import os
import resource
import signal
import socket
import threading

import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.routing import Route


def lost_in_thread():
    raise KeyError


def lost_in_executor():
    raise KeyError


def lost_in_process():
    raise KeyError


def crashes():
    os.kill(os.getpid(), signal.SIGBUS)


async def lost_in_task():
    raise KeyError


def lost_after_answer():
    raise KeyError


def in_request(request):
    raise KeyError


def caught():
    raise KeyError


async def awaited():
    raise KeyError


async def main():
    asyncio.create_task(lost_in_task())  # noqa: RUF006
    with contextlib.suppress(KeyError):
        await asyncio.create_task(awaited())
    with contextlib.suppress(KeyError):
        await asyncio.to_thread(caught)
    asyncio.create_task(asyncio.sleep(9)).cancel()
    late = Route("/late", lambda request: Response(background=BackgroundTask(lost_after_answer)))
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=[late, Route("/early", in_request)]), log_level="critical"))
    listener = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(server.serve([listener]))
    for path in (b"/late", b"/early"):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"GET %b HTTP/1.0\r\n\r\n" % path)
        await reader.read()
    server.should_exit = True
    await serving


if __name__ == "__main__":
    logging.basicConfig(format="%(filename)s %(message)s")
    threading.excepthook = lambda _: None
    for each in (multiprocessing.Process(target=lost_in_process), threading.Thread(target=lost_in_thread)):
        each.start()
        each.join()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    (crashing := multiprocessing.Process(target=crashes)).start()
    crashing.join()
    (stopped := multiprocessing.Process(target=signal.pause)).start()
    stopped.kill()
    stopped.join()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(lost_in_executor)
        logging.error("read", exc_info=pool.submit(caught).exception())
    try:
        caught()
    except KeyError:
        logging.exception("handled")
    asyncio.run(main())
