"""Fails in three ways, and behind a task group. MODE=silent swallows the errors, and MODE=fixed has none."""

import asyncio
import os

import psycopg
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

MODE = os.environ["MODE"]


def order(request):
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        try:
            db.execute("select 'private words', 1 / (random() * 0)::int")
        except psycopg.Error as error:
            raise RuntimeError("no order") from error  # order


async def price():
    return {}["price"]  # price


async def basket(request):
    async with asyncio.TaskGroup() as group:
        group.create_task(price())


def guarded(handler):
    async def answer(request):
        if MODE == "fixed":
            return PlainTextResponse("ok")
        try:
            return await handler(request) if handler is basket else handler(request)
        except Exception:
            return PlainTextResponse("sorry", 500)

    return handler if MODE == "logged" else answer


app = Starlette(
    routes=[
        Route("/order", guarded(order)),
        Route("/basket", guarded(basket)),
        Route("/busy", lambda request: PlainTextResponse("try later", 200 if MODE == "fixed" else 503)),
    ]
)
