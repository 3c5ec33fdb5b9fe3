"""Stores what it is sent in typed columns, and passes it on to a Redis stream."""

import os

import asyncpg
from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

redis = Redis.from_url(os.environ["REDIS_URL"])


async def store(request):
    column, text = request.path_params["column"], (await request.body()).decode()
    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    row = f"json_build_object($1::text, $2::{'json' if 'json' in column else 'text'})"
    await connection.execute(
        f"insert into things select * from json_populate_record(null::things, {row})", column, text
    )
    await connection.execute("update sums set tenths = tenths + 0.1, small = small + 0.1")
    await connection.close()
    await redis.xadd("stored", {"column": column, "text": text})
    return JSONResponse({})


app = Starlette(routes=[Route("/{column}", store, methods=["POST"])])
